"""One file for each kind of figure. Each builds a `Chart`, which either renderer can draw."""

"""Tables for people: built once, then written as text, Markdown or LaTeX."""

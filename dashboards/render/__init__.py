"""One description of a chart, its two renderers, and the pages and files that they write."""

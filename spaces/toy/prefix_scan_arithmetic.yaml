# The 972 points of prefix_scan, on a task whose every line needs the one before. Scan loses here.
extends: prefix_scan
name: prefix_scan_arithmetic
model: builtin
task: arithmetic

search: {trials: 60, examples: 32, finalists: 6}

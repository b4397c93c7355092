# The same 972 points as prefix_scan, on a task whose blocks are independent, as the paper assumes.
extends: prefix_scan.yaml
name: prefix_scan_worksheet
model: builtin_worksheet
task: worksheet

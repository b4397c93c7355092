# The 972 points of prefix_scan, on sheets whose blocks are all independent, as the paper assumes.
extends: prefix_scan
name: prefix_scan_worksheet
task: {depth: 2}

search: {trials: 60, examples: 32, finalists: 6}

extends: prefix_scan
name: raced
search: {trials: 8, examples: 16, confirm: 6, finalists: 2}

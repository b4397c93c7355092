name: noted
model: builtin
task: arithmetic
samplers:
  fast_dllm: {cache: none, block_size: [32, 64], threshold: [0.5, 0.9]}
search: {strategy: grid, examples: 3, confirm: 4, finalists: 2, timing: measured}

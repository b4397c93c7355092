name: raced
model: builtin
task: arithmetic
samplers:
  fast_dllm: {cache: [none, dual], block_size: 32, threshold: [0.5, 0.9]}
baselines:
  plain: {sampler: llada, steps: 8}
search: {examples: 8, confirm: 6, finalists: 2}
workers: {batch_size: 2}

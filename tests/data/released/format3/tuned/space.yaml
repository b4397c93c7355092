name: tuned
model: builtin
task: arithmetic
samplers:
  threshold: {sampler: fast_dllm, cache: none, block_size: 16, threshold: [0.6, 0.9]}
  steps: {sampler: llada, block_size: 16, steps: 12}
baselines:
  careful: {sampler: fast_dllm, cache: none, block_size: 16, threshold: 0.98}
matrix:
  task.gen_length: [64, 48]
tune_on: {task.gen_length: 64}
search: {strategy: grid, examples: 4, confirm: 6}

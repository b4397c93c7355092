name: aimed
model: builtin
task: arithmetic
samplers:
  fast_dllm: {cache: none, block_size: 64, threshold: [0.6, 0.7, 0.8, 0.85, 0.9, 0.95]}
baselines:
  careful: {sampler: fast_dllm, cache: none, block_size: 64, threshold: 0.98}
  few steps: {sampler: llada, steps: 4}
search: {aim: select, trials: 6, examples: 16, confirm: 36, finalists: 4}
select: {max_drop: 0.1}

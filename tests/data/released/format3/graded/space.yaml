name: graded
plugins: [mine.py]
model: builtin
task: closeness
samplers:
  fast_dllm: {cache: none, block_size: 64, threshold: [0.2, 0.5, 0.9]}
baselines:
  plain: {sampler: llada, steps: 8}
objectives: [score.nearness, tokens_per_second]
search: {strategy: grid, examples: 4, confirm: 6}

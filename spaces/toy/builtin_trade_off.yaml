# The built-in model's range, from one token per pass to a single pass. Run it with `search eval`.
model: builtin
task: arithmetic

samplers:
  one token per pass: {sampler: llada}
  single pass: {sampler: llada, steps: 1}
  threshold 0.9: {sampler: fast_dllm, block_size: 64, cache: none, threshold: 0.9}
  best scan: {sampler: scan, topology: kogge_stone, cache_strategy: bfs, remask_ratio: 0.9}
  worst scan: {sampler: scan, block_size: 4, remask_ratio: 0.1, threshold: 0.5}

# Scan, LLaDA, Fast-dLLM and NI, each with its own frontier, on the built-in model. It runs on a laptop.
name: all_samplers
model: builtin
task: arithmetic

samplers:
  scan:
    topology: [brent_kung, kogge_stone, sklansky]
    block_size: [8, 16, 32]
    remask_ratio: [0.5, 0.9]
    threshold: [0.9, 0.98]
  llada:
    block_size: [8, 16, 32, 64]
    steps: [8, 16, 32]
    early_stop: true
  fast_dllm:
    cache: [none, prefix, dual]
    block_size: [16, 32, 64]
    threshold: [0.7, 0.9, 0.95, 0.98]
    early_stop: true
  ni:
    indicator: builtin
    cache: [none, prefix, dual]
    block_size: [16, 32, 64]
    threshold: 0.995
    indicator_threshold: [0.3, 0.5, 0.7, 0.89]
    early_stop: true

baselines: # speed-ups are against the first
  one token per pass: {sampler: llada}

search: {trials: 60, examples: 32, finalists: 6, frontiers: each}
select: {max_drop: 0.02}

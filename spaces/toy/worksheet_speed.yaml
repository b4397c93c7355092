# Scan, NI Sampling and a learned policy against a threshold, each tuned for speed with one budget.
name: worksheet_speed
model: builtin_worksheet
task: worksheet

samplers:
  threshold:
    sampler: fast_dllm
    threshold: [0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.45, 0.5, 0.55, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99]
    block_size: [32, 64]
    cache: [none, dual]
    early_stop: true
  scan: # the paper's 972 points
    topology: [brent_kung, kogge_stone, sklansky]
    cache_strategy: [dfs, bfs, level, index]
    remask_ratio: [0.1, 0.5, 0.9]
    block_size: [4, 8, 16]
    merge_steps: [0.25, 0.5, 0.75]
    threshold: [0.5, 0.7, 0.9]
  ni:
    indicator_threshold: [0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.89]
    threshold: [0.7, 0.95]
    block_size: [32, 64]
    cache: [none, dual]
    early_stop: true
  policy:
    policy_threshold: [0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9]
    block_size: [32, 64]
    cache: [none, dual]
    early_stop: true

baselines:
  one token per pass: {sampler: llada}

# As a matrix, `search eval worksheet_speed` measures the setting that each search chose.
matrix: {task.depth: [2]}
# 60 settings each: a sample of scan's, and all of the others'.
search: {strategy: random, trials: 240, frontiers: each, timing: modelled, examples: 64, confirm: 0}
select: {min_accuracy: 0.99}

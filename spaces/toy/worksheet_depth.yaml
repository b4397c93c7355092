# The methods of worksheet_speed, tuned for passes at each depth of chain.
extends: worksheet_speed
name: worksheet_depth

samplers: # 15 settings for the threshold, and fewer for each other. A cache cannot save passes
  threshold: {cache: none, block_size: 64}
  scan: {cache_strategy: index, topology: kogge_stone, merge_steps: 0.25, threshold: 0.9}
  ni: {cache: none, block_size: 64, threshold: 0.95}
  policy: {cache: none, block_size: 64}

baselines: {}
matrix: {task.depth: [1, 2, 4, 12]}
objectives: [accuracy, forward_passes]
search: {strategy: grid, trials: null, examples: 48}
workers: {batch_size: 8} # passes do not depend on it

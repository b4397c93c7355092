# The parallel-scan paper's table of random against low-confidence remasking, for LLaDA-8B-Instruct.
# Needs --set task.allow_code_execution=true.
extends: scan_table_main
name: scan_table_remasking
tune_on: null

samplers: # the paper's winner is Brent-Kung with a moderate ratio and frequent merges; the rest is ours
  scan: null
  random remasking: &scan
    sampler: scan
    topology: brent_kung
    cache_strategy: bfs
    block_size: 16
    remask_ratio: 0.5
    merge_steps: 0.25
    threshold: 0.9
    remasking: random
  low-confidence remasking: {<<: *scan, remasking: low_confidence}

search: {strategy: grid, trials: null, examples: 1}

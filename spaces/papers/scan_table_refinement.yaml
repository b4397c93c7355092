# The parallel-scan paper's table without and with self-refinement, for LLaDA-8B-Instruct.
# Needs --set task.allow_code_execution=true.
extends: scan_table_remasking
name: scan_table_refinement

samplers:
  random remasking: null
  low-confidence remasking: null
  without self-refinement: &scan
    sampler: scan
    topology: brent_kung
    cache_strategy: bfs
    block_size: 16
    remask_ratio: 0 # each block is decoded once: our reading of "no self-refinement"
    merge_steps: 0.25
    threshold: 0.9
  with self-refinement: {<<: *scan, remask_ratio: 0.5}

# Random against low-confidence remasking, at two lengths, on the built-in model.
name: ablation_remasking
model: builtin
task: arithmetic

samplers:
  scan: # the paper's winner is Brent-Kung with a moderate ratio and frequent merges; the rest is ours
    topology: brent_kung
    cache_strategy: bfs
    block_size: 16
    remask_ratio: 0.5
    merge_steps: 0.25
    threshold: 0.9
    gen_length: [64, 128]
    remasking: [random, low_confidence]

baselines:
  one token per pass (64): {sampler: llada, gen_length: 64}
  one token per pass (128): {sampler: llada, gen_length: 128}

objectives: [accuracy, tokens_per_second] # the paper's measure of speed

# A grid this small is confirmed whole, so every cell comes from test examples.
search: {strategy: grid, examples: 1, confirm: 128}

# Every commit rule, cache and order in one search, on the built-in model. It runs on a laptop.
name: all_methods
model: builtin
task: arithmetic

samplers:
  unmask: # a parameter counts only where its piece is chosen
    rule: [threshold, factor, klass, hierarchical, credit, entropy_bound, wino, prophet]
    cache: [none, prefix, dual, dkv_cache]
    order: [blocks, adablock, dpad]
    block_size: [16, 32, 64]
    early_stop: true
    threshold: [0.6, 0.9, 0.98]
    factor: [0.1, 0.5, 1.0]
    kl_threshold: [0.015, 0.1]
    low_threshold: [0.3, 0.62]
    credit_weight: [0.35, 0.7]
    gamma: [0.01, 0.1, 0.5]
    verify_threshold: [0.5, 0.9]
    anchor_ids: null # this model never writes "The answer is"
    refresh_interval: [4, 8]
    # This tokenizer joins each newline to the start of the next line.
    delimiter_ids: [258, 261, 262, 263, 264, 265, 266, 267, 268, 269, 270, 271, 272]

baselines: # speed-ups are against the first
  one token per pass: {sampler: llada}
  Fast-dLLM: {sampler: fast_dllm}

search: {examples: 64, finalists: 6, max_decodes: 6000}
select: {max_drop: 0.02}

# Every commit rule, cache and order in one search, for LLaDA-8B-Instruct on 5-shot GSM8K.
name: all_methods_llada
model: GSAI-ML/LLaDA-8B-Instruct
task: {name: gsm8k, shots: 5, gen_length: 256}

samplers:
  unmask: # each range is around the published value, and counts only where its piece is chosen
    rule: [threshold, factor, klass, hierarchical, credit, entropy_bound, wino, prophet]
    cache: [none, prefix, dual, dkv_cache]
    order: [blocks, adablock, dpad]
    block_size: [32, 64, 128]
    early_stop: true
    threshold: {low: 0.5, high: 0.95, step: 0.05}
    factor: {low: 0.5, high: 1.5, step: 0.25}
    kl_threshold: {low: 0.005, high: 0.05, log: true}
    low_threshold: {low: 0.3, high: 0.7, step: 0.1}
    credit_weight: {low: 0.4, high: 1.0, step: 0.1}
    gamma: {low: 0.001, high: 1, log: true}
    verify_threshold: [0.8, 0.9]
    early_gap: [6.5, 7.5, 8.5]
    refresh_interval: [4, 8, 16]
    delimiter_threshold: [0.2, 0.3, 0.5]
    window: [128, 256]
    sigma: [3, 4]

baselines: # speed-ups are against the first
  one token per pass: {sampler: llada, block_size: 32}
  Fast-dLLM: {sampler: fast_dllm, block_size: 32, threshold: 0.9, cache: dual}

search: {examples: 128, finalists: 8, max_decodes: 12000}
select: {max_drop: 0.02}

# Fast-dLLM's caches and commit rules, on the built-in model. It runs on a laptop.
name: fast_dllm
model: builtin
task: arithmetic

samplers:
  threshold:
    sampler: fast_dllm
    cache: [none, prefix, dual]
    block_size: [8, 16, 32, 64]
    threshold: [0.5, 0.7, 0.8, 0.9, 0.95, 0.99]
    early_stop: [false, true]
  factor:
    sampler: fast_dllm
    cache: [none, prefix, dual]
    block_size: [8, 16, 32, 64]
    factor: [0.2, 0.5, 1.0, 1.5]
    early_stop: [false, true]

baselines: # speed-ups are against the first
  one token per pass: {sampler: llada}
  Fast-dLLM: {sampler: fast_dllm, block_size: 32, threshold: 0.9, cache: dual}

search: {trials: 40, examples: 32, finalists: 6}
select: {max_drop: 0.02}

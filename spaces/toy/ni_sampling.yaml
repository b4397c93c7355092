# NI Sampling against a confidence threshold, on the built-in model, with the oracles as bounds.
name: ni_sampling
model: builtin
task: arithmetic

samplers: # twelve settings each
  threshold:
    sampler: fast_dllm
    cache: none
    block_size: [32, 64]
    threshold: [0.9, 0.95, 0.97, 0.98, 0.99, 0.995]
    early_stop: true
  ni:
    indicator: builtin
    block_size: [32, 64]
    threshold: 0.995
    indicator_threshold: [0.3, 0.5, 0.7, 0.8, 0.89, 0.95]
    early_stop: true

baselines: # speed-ups are against the first
  threshold 0.99: {sampler: fast_dllm, cache: none, block_size: 64, threshold: 0.99}
  trajectory-preserving: {sampler: oracle, order: trajectory, block_size: 64, threshold: 0.98}
  final-results-preserving: {sampler: oracle, order: final, block_size: 64, threshold: 0.98}

objectives: [accuracy, forward_passes]
search: {strategy: grid, examples: 256, finalists: 6}
select: {max_drop: 0.01}
workers: {batch_size: 16} # passes do not depend on it

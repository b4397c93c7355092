# Each side's choice from ni_sampling's search examples, with the oracles. Run it with `search eval`.
model: builtin
task: arithmetic

samplers:
  ni: {block_size: 64, threshold: 0.995, indicator_threshold: 0.5, early_stop: true}

baselines: # speed-ups are against the first
  threshold: {sampler: fast_dllm, cache: none, block_size: 64, threshold: 0.97, early_stop: true}
  one token per pass: {sampler: llada}
  trajectory-preserving: {sampler: oracle, order: trajectory, block_size: 64, threshold: 0.98}
  final-results-preserving: {sampler: oracle, order: final, block_size: 64, threshold: 0.98}

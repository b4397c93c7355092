# Every method's tuned curve, on the task that is built to meet their premises. It runs on a laptop.
extends: worksheet_speed
name: worksheet
matrix: null

samplers: # besides threshold, scan, ni and policy
  hierarchical:
    threshold: [0.5, 0.7, 0.9]
    low_threshold: [0.1, 0.2, 0.3, 0.62]
    early_stop: true
  klass: {threshold: [0.15, 0.3, 0.6, 0.9], kl_threshold: [0.001, 0.015, 0.1], early_stop: true}
  credit: {threshold: [0.3, 0.5, 0.7, 0.9], credit_weight: [0.35, 0.7, 1.4], early_stop: true}
  entropy_bound: {gamma: [0.01, 0.1, 0.5, 1, 2, 4, 8, 16], early_stop: true}
  wino:
    threshold: [0.15, 0.3, 0.6]
    verify_threshold: [0.1, 0.5, 0.9]
    block_size: 64
    early_stop: true
  prophet: {steps: [8, 16, 32, 64], block_size: [32, 64], anchor_ids: null, answer_start: [0, 48]}
  adablock:
    threshold: [0.3, 0.5, 0.7, 0.9]
    cache: [none, dual]
    delimiter_ids: [299] # the token that ends a line
    early_stop: true
  dkv_cache: {steps: [8, 16, 32, 64], block_size: 64, refresh_interval: [4, 8]}
  dpad: {threshold: [0.3, 0.5, 0.7, 0.9], block_size: [16, 32], cache: [none, dual]}

search: {trials: 780, examples: 16, finalists: 3} # up to 60 settings each
select: {min_accuracy: null, max_drop: 0.02}

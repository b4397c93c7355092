# DFlash against EAGLE-3, each tuned at each batch size, on the built-in causal model. It runs on a laptop.
# This is static batching, not a serving engine: no request joins a batch that has begun.
# Then: search plot runs/speculative --kind concurrency
name: speculative
model: builtin_causal
task: arithmetic

samplers: # the two drafters had the same responses and steps
  dflash:
    drafter: builtin
    block_size: [2, 3, 4, 6, 8, 12]
  eagle3:
    drafter: builtin
    branches: [1, 2, 4]
    depth: [2, 6, 10]
    tree_size: [4, 8, 12, 24]

baselines:
  autoregressive: {}

matrix:
  workers.batch_size: [1, 8, 32]

# Every setting writes the same text, so only speed is at stake.
objectives: [tokens_per_second, acceptance_length]
search: {strategy: grid, examples: 64, confirm: 256, finalists: 2, frontiers: each, timing: measured}
select: {weights: {tokens_per_second: 1}}

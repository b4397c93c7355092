# DFlash's block size against plain decoding, on the built-in causal model. It runs on a laptop.
name: dflash
model: builtin_causal
task: arithmetic

samplers:
  dflash:
    drafter: builtin
    block_size: [2, 3, 4, 6, 8, 12, 16]

baselines:
  autoregressive: {}

# Every setting writes the same text, so only speed is at stake.
objectives: [tokens_per_second, acceptance_length]
search: {strategy: grid, examples: 32, confirm: 128, finalists: 4}
select: {weights: {tokens_per_second: 1}}

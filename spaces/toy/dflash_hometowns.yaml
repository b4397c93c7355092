# DFlash on a built-in target that knows what its drafter does not. It runs on a laptop.
name: dflash_hometowns
model: builtin_hometowns
task: hometowns

samplers:
  dflash:
    drafter: builtin
    block_size: [2, 4, 6, 8]

baselines:
  autoregressive: {}

objectives: [tokens_per_second, acceptance_length]
search: {strategy: grid, examples: 32, confirm: 128, finalists: 2}
select: {weights: {tokens_per_second: 1}}

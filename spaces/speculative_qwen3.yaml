# DFlash against EAGLE-3 for Qwen3-8B on GSM8K, each tuned at each batch size. One worker per GPU.
# This is static batching, not a serving engine: no request joins a batch that has begun.
# The EAGLE-3 drafter is AngelSlim's, since its authors have released none for Qwen3.
name: speculative_qwen3
model: Qwen/Qwen3-8B
task: {name: gsm8k, shots: 0, gen_length: 2048, template: boxed}

samplers:
  dflash:
    drafter: z-lab/Qwen3-8B-DFlash-b16
    block_size: [4, 8, 12, 16]
  eagle3:
    drafter: AngelSlim/Qwen3-8B_eagle3
    branches: [1, 4, 10]
    depth: [2, 7]
    tree_size: [4, 16, 32, 60]

baselines:
  autoregressive: {}

matrix:
  workers.batch_size: [1, 8, 32]

objectives: [tokens_per_second, acceptance_length]
search: {strategy: grid, examples: 32, confirm: 256, finalists: 2, frontiers: each, timing: measured}
select: {weights: {tokens_per_second: 1}}

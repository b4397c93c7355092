# DFlash's block size for Qwen3-8B and its released drafter, on GSM8K. One worker per GPU.
# The prompt is DFlash's own, which asks for reasoning and a boxed answer.
name: dflash_qwen3
model: Qwen/Qwen3-8B
task: {name: gsm8k, template: boxed, shots: 0, gen_length: 2048}

samplers:
  dflash:
    drafter: z-lab/Qwen3-8B-DFlash-b16
    block_size: [4, 8, 12, 16]

baselines:
  autoregressive: {}

objectives: [tokens_per_second, acceptance_length]
search: {strategy: grid, examples: 32, confirm: 128, finalists: 4}
select: {weights: {tokens_per_second: 1}}

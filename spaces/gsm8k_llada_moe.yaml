# LLaDA-MoE-7B-A1B-Instruct on GSM8K, around the setting of dInfer's script. One worker per GPU.
# The setting behind its model card's score is not known to us.
name: gsm8k_llada_moe
model: inclusionAI/LLaDA-MoE-7B-A1B-Instruct
task: {name: gsm8k, shots: 4, gen_length: 1024}

samplers:
  unmask:
    rule: [threshold, hierarchical, credit]
    cache: [prefix, dual]
    block_size: [32, 64]
    threshold: [0.7, 0.8, 0.9]
    early_stop: true

baselines: # speed-ups are against the first
  one token per pass: {sampler: llada, block_size: 64, early_stop: true}
  dInfer: {sampler: fast_dllm, block_size: 64, threshold: 0.76, cache: dual, early_stop: true}

search: {trials: 36, examples: 64, finalists: 6}
select: {max_drop: 0.02}

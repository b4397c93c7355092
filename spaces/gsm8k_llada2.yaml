# LLaDA2.0-mini on GSM8K: its published setting, and others around it. One worker per GPU.
# The prompt and gen_length are ours.
name: gsm8k_llada2
model: inclusionAI/LLaDA2.0-mini
task: {name: gsm8k, shots: 0, template: boxed, gen_length: 1024}

samplers:
  llada2:
    block_size: [16, 32, 64]
    threshold: [0.6, 0.7, 0.8, 0.85, 0.9, 0.95]
    eos_early_stop: true
  unmask:
    rule: [hierarchical, credit, entropy_bound, wino]
    block_size: 32
    threshold: [0.7, 0.9]
    gamma: [0.1, 0.5]
    early_stop: true

baselines:
  published: {sampler: llada2, block_size: 32, threshold: 0.95, eos_early_stop: true}

search: {trials: 26, examples: 64, finalists: 6}
select: {max_drop: 0.02}

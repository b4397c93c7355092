# LLaDA2.1-mini on GSM8K: its two published modes, and others around them. One worker per GPU.
# The prompt and gen_length are ours.
name: gsm8k_llada21
model: inclusionAI/LLaDA2.1-mini
task: {name: gsm8k, shots: 0, template: boxed, gen_length: 1024}

samplers:
  llada21:
    threshold: [0.3, 0.5, 0.7, 0.85, 0.95]
    editing_threshold: [0.0, 0.5, 0.9]
    max_post_steps: [2, 16]
    eos_early_stop: true

baselines: # speed-ups are against the first
  quality mode: {sampler: llada21, threshold: 0.7, editing_threshold: 0.5, eos_early_stop: true}
  speed mode: {sampler: llada21, threshold: 0.5, editing_threshold: 0.0, eos_early_stop: true}

search: {trials: 30, examples: 64, finalists: 6}
select: {max_drop: 0.02}

# Tiny-A2D (0.6B, block diffusion) on GSM8K: a real diffusion model, sized for a laptop's CPU.
# The baseline is its published setting, with no shots.
name: gsm8k_a2d
model: dllm-hub/Qwen3-0.6B-diffusion-bd3lm-v0.1
task: {name: gsm8k, shots: 0, template: cot, gen_length: 256}

samplers:
  bd3lm:
    steps: [64, 128]
  unmask:
    rule: [threshold, hierarchical, entropy_bound]
    block_size: 32
    threshold: [0.7, 0.8, 0.9]
    gamma: [0.1, 0.5]
    early_stop: true

baselines:
  published: {sampler: bd3lm, block_size: 32}

# 8 cores make 4 workers of about 2.5 GiB each, so the budget is an hour. That draws a frontier, but
# 64 examples cannot prove that a setting is within a few points of the baseline.
workers: {threads: 2}
search: {trials: 10, examples: 16, finalists: 2, confirm: 64, max_worker_hours: 4}

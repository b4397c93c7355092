# DiffusionGemma on GSM8K: its published sampler, and others around it. One worker per 80 GB GPU.
# The prompt and gen_length are ours.
name: gsm8k_diffusion_gemma
model: google/diffusiongemma-26B-A4B-it
task: {name: gsm8k, shots: 0, template: boxed, gen_length: 1024}

samplers:
  diffusion_gemma:
    max_denoising_steps: [12, 24, 48]
    entropy_bound: [0.1, 0.5, 2.0]
    t_min: [0.2, 0.4]
    t_max: [0.6, 0.8]
    stability_threshold: [0, 1]
    confidence_threshold: [0.005, 0.02, 0.1]

baselines:
  published: {sampler: diffusion_gemma}

search: {trials: 60, examples: 64, finalists: 6}
select: {max_drop: 0.02}

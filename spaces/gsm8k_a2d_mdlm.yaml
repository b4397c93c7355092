# Tiny-A2D (0.6B, masked diffusion) on GSM8K: its published setting, and faster ones around it.
# Without a cache each pass feeds the whole sequence, so this one is sized for a GPU.
name: gsm8k_a2d_mdlm
model: dllm-hub/Qwen3-0.6B-diffusion-mdlm-v0.1
task: {name: gsm8k, shots: 0, template: cot, gen_length: 256}

samplers:
  mdlm:
    block_size: [32, 256]
    steps: [64, 128]
  fast_dllm:
    cache: [none, prefix, dual]
    threshold: [0.7, 0.8, 0.9]
    early_stop: true

baselines:
  published: {sampler: mdlm}

search: {trials: 13, examples: 64, finalists: 5}
select: {max_drop: 0.02}

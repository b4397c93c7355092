# Fast-dLLM, scan and fewer steps, for LLaDA-8B-Instruct on 5-shot GSM8K. One worker per GPU.
# The protocol is Fast-dLLM's: lm-eval's five shots, in one user turn.
name: gsm8k_llada
model: GSAI-ML/LLaDA-8B-Instruct
task: {name: gsm8k, shots: 5, random_shots: true, gen_length: 256}

samplers:
  fast_dllm:
    cache: [none, prefix, dual]
    block_size: [8, 16, 32, 64]
    threshold: [0.6, 0.7, 0.8, 0.9, 0.95]
    early_stop: [false, true]
  scan:
    topology: [brent_kung, kogge_stone, sklansky]
    block_size: [16, 32]
    remask_ratio: [0.1, 0.5]
    threshold: [0.7, 0.9]
  llada:
    block_size: [8, 32]
    steps: [64, 128]

baselines: # speed-ups are against the first
  one token per pass: {sampler: llada, block_size: 32}
  Fast-dLLM: {sampler: fast_dllm, block_size: 32, threshold: 0.9, cache: dual}

search: {trials: 60, examples: 64, finalists: 6}
select: {max_drop: 0.02}

# Scan, LLaDA, Fast-dLLM and NI, each with its own frontier, for LLaDA-8B-Instruct on 5-shot GSM8K.
extends: all_samplers
name: all_samplers_llada
model: GSAI-ML/LLaDA-8B-Instruct
task: {name: gsm8k, shots: 5, gen_length: 256}

samplers:
  scan:
    remask_ratio: [0.1, 0.5]
    threshold: [0.7, 0.9]
  llada:
    steps: [32, 64, 128]
  fast_dllm:
    threshold: [0.7, 0.8, 0.9, 0.95]
  ni:
    indicator: jsttlgdkycy/NI_Sampling/indicator_LLaDA.pth
    threshold: 0.95
    indicator_threshold: [0.7, 0.8, 0.89, 0.95]

baselines: # speed-ups are against the first
  one token per pass: {sampler: llada, block_size: 32}
  Fast-dLLM: {sampler: fast_dllm, block_size: 32, threshold: 0.9, cache: dual}

search: {trials: 120, examples: 80}

# The parallel-scan paper's setting: LLaDA-8B-Instruct on 5-shot GSM8K, with one worker per GPU.
extends: prefix_scan
name: prefix_scan_llada
model: GSAI-ML/LLaDA-8B-Instruct
task: {name: gsm8k, shots: 5, gen_length: 256}

baselines: # the paper compares only with the first; the other two are stronger
  one token per pass: {sampler: llada}
  LLaDA in blocks of 32: {sampler: llada, block_size: 32}
  Fast-dLLM: {sampler: fast_dllm, block_size: 32, threshold: 0.9, cache: dual}

objectives: [accuracy, tokens_per_second] # the paper's measure of speed
search: {trials: 120, examples: 80}
workers: {count: auto, gpus: auto}

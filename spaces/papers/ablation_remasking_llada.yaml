# Random against low-confidence remasking, at two lengths, for LLaDA-8B-Instruct on 5-shot GSM8K.
extends: ablation_remasking
name: ablation_remasking_llada
model: GSAI-ML/LLaDA-8B-Instruct
task: {name: gsm8k, shots: 5}

samplers:
  scan: {gen_length: [256, 512]}

baselines:
  one token per pass (64): null
  one token per pass (128): null
  one token per pass (256): {sampler: llada, gen_length: 256}
  one token per pass (512): {sampler: llada, gen_length: 512}

search: {confirm: 500}

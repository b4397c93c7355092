# NI Sampling's published thresholds for LLaDA-8B-Instruct, with the released indicator, on GSM8K.
# The protocol is the authors': lm-eval's five shots, with no chat template.
name: ni_sampling_llada
model: GSAI-ML/LLaDA-8B-Instruct
task: {name: gsm8k, shots: 5, random_shots: true, chat: false, gen_length: 256}

samplers:
  ni:
    indicator: jsttlgdkycy/NI_Sampling/indicator_LLaDA.pth
    block_size: 64 # 32 for the other tasks
    threshold: 0.95
    indicator_threshold: 0.89

baselines: # speed-ups are against the first
  one token per pass: {sampler: llada, block_size: 64}
  threshold: {sampler: fast_dllm, cache: none, block_size: 64, threshold: 0.9}
  trajectory-preserving: {sampler: oracle, order: trajectory, block_size: 64}
  final-results-preserving: {sampler: oracle, order: final, block_size: 64}

objectives: [accuracy, forward_passes]
search: {strategy: grid, examples: 64, confirm: 256}

# NI Sampling's main table for LLaDA-8B-Instruct, with its published thresholds and indicator.
# Needs --set task.allow_code_execution=true. The numbers of shots are ours.
name: ni_table_main
model: GSAI-ML/LLaDA-8B-Instruct

matrix:
  task:
    - name: gsm8k
      shots: 5
      samplers.threshold.block_size: 64
      samplers.ni.block_size: 64
      baselines.full-step.block_size: 64
      baselines.trajectory-preserving.block_size: 64
    - {name: math, shots: 4}
    - {name: humaneval, shots: 0, search.confirm: 82} # the other 82 are its search examples
    - {name: mbpp, shots: 3, max_prompt_tokens: 3584, search.confirm: 480}
  task.gen_length: [256, 512]

samplers:
  threshold: {sampler: fast_dllm, cache: none, block_size: 32, threshold: 0.9}
  ni:
    indicator: jsttlgdkycy/NI_Sampling/indicator_LLaDA.pth
    block_size: 32
    threshold: 0.95
    indicator_threshold: 0.89

baselines: # speed-ups are against the first
  full-step: {sampler: llada, block_size: 32}
  trajectory-preserving: {sampler: oracle, order: trajectory, block_size: 32}

objectives: [accuracy, forward_passes]
search: {strategy: grid, examples: 1, confirm: 500}

# NI Sampling's pass@k table for LLaDA-8B-Instruct. The tasks, temperature and values of k are ours.
# Needs --set task.allow_code_execution=true.
name: ni_table_pass_at_k
model: GSAI-ML/LLaDA-8B-Instruct
task: {gen_length: 256, samples: 8}

matrix:
  task:
    - {name: humaneval, shots: 0, search.confirm: 82} # the other 82 are its search examples
    - {name: mbpp, shots: 3, max_prompt_tokens: 3840, search.confirm: 480}

samplers:
  threshold: {sampler: fast_dllm, cache: none, block_size: 32, threshold: 0.9, temperature: 1}
  ni:
    indicator: jsttlgdkycy/NI_Sampling/indicator_LLaDA.pth
    block_size: 32
    threshold: 0.95
    indicator_threshold: 0.89
    temperature: 1

baselines:
  full-step: {sampler: llada, block_size: 32, temperature: 1}

objectives: [pass@1, pass@2, pass@4, pass@8, forward_passes]
search: {strategy: grid, examples: 1}

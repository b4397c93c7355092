# The samplers of gsm8k_llada on 3-shot MBPP. Needs --set task.allow_code_execution=true.
extends: gsm8k_llada
name: mbpp_llada
task:
  name: mbpp
  shots: 3
  max_prompt_tokens: 3840 # LLaDA's 4,096 positions, less the answer's 256; one prompt may be longer

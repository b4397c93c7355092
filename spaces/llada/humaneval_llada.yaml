# The samplers of gsm8k_llada on HumanEval. Needs --set task.allow_code_execution=true.
extends: gsm8k_llada
name: humaneval_llada
task: {name: humaneval, shots: 0, gen_length: 512}

samplers:
  llada: {steps: [128, 256]}

# There is no training split, so the 164 problems are halved between search and confirmation.
search: {examples: 64}

# gsm8k_llada under Fast-dLLM's GSM8K protocol: lm-eval's five shots, in one user turn.
extends: gsm8k_llada.yaml
name: gsm8k_llada_published
task: {random_shots: true}

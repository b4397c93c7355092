# gsm8k_dream under Dream-Instruct's GSM8K protocol: lm-eval's gsm8k_cot, with no shots.
extends: gsm8k_dream.yaml
name: gsm8k_dream_published
task: {template: cot, shots: 0}

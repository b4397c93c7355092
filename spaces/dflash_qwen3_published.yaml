# dflash_qwen3 under DFlash's GSM8K prompt, which asks for reasoning and a boxed answer.
extends: dflash_qwen3.yaml
name: dflash_qwen3_published
task: {template: boxed}

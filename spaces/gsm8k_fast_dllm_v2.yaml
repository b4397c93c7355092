# Fast-dLLM v2 7B on GSM8K: its published setting, and faster ones around it. One worker per GPU.
# Its authors ask for a boxed answer too, in other words.
name: gsm8k_fast_dllm_v2
model: Efficient-Large-Model/Fast_dLLM_v2_7B
task: {name: gsm8k, shots: 0, template: boxed, gen_length: 2048}

samplers:
  fast_dllm_v2:
    small_block_size: [4, 8, 16]
    threshold: [0.7, 0.8, 0.9, 0.95]
    use_block_cache: [false, true]
  unmask:
    rule: [hierarchical, credit, entropy_bound]
    block_size: 32
    threshold: [0.7, 0.9]
    gamma: [0.1, 0.5]
    early_stop: true

baselines:
  published: {sampler: fast_dllm_v2, block_size: 32, small_block_size: 8, threshold: 1.0}

search: {trials: 30, examples: 64, finalists: 6}
select: {max_drop: 0.02}

# SDAR-4B-Chat on GSM8K: its published setting, and faster ones around it. One worker per GPU.
# The prompt and gen_length are ours.
name: gsm8k_sdar
model: JetLM/SDAR-4B-Chat
task: {name: gsm8k, shots: 0, template: boxed, gen_length: 1024}

samplers:
  dynamic:
    sampler: sdar
    block_size: [4, 8]
    threshold: [0.6, 0.7, 0.8, 0.85, 0.9, 0.95]
  static:
    sampler: sdar
    strategy: [low_confidence_static, sequential]
    steps: [1, 2, 3]
  unmask:
    rule: [hierarchical, credit, entropy_bound, wino]
    block_size: 4
    threshold: [0.7, 0.9]
    gamma: [0.1, 0.5]
    early_stop: true

baselines:
  published: {sampler: sdar, strategy: low_confidence_static, block_size: 4, steps: 4}

search: {trials: 26, examples: 64, finalists: 6}
select: {max_drop: 0.02}

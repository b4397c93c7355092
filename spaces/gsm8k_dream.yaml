# Dream's own sampler, Fast-dLLM and scan, for Dream-7B-Instruct on GSM8K. One worker per GPU.
# The protocol is Dream-Instruct's own: lm-eval's gsm8k_cot, with no shots.
name: gsm8k_dream
model: Dream-org/Dream-v0-Instruct-7B
task: {name: gsm8k, template: cot, shots: 0, gen_length: 256}

samplers:
  dream:
    steps: [32, 64, 128]
    alg: [entropy, maskgit_plus, topk_margin]
    temperature: 0.1
    top_p: 0.9
  fast_dllm:
    cache: [none, prefix, dual]
    block_size: [16, 32, 64]
    threshold: [0.7, 0.8, 0.9, 0.95]
  scan:
    topology: [brent_kung, kogge_stone, sklansky]
    block_size: [16, 32]
    threshold: [0.7, 0.9]

baselines: # speed-ups are against the first, which samples as Dream's own evaluation does
  one token per pass: {sampler: dream, alg: entropy, temperature: 0.1, top_p: 0.9}
  Fast-dLLM: {sampler: fast_dllm, block_size: 32, threshold: 0.9, cache: dual}

search: {trials: 40, examples: 64, finalists: 6}
select: {max_drop: 0.02}

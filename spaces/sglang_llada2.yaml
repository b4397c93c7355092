# LLaDA2.0-mini's threshold on SGLang, for accuracy and speed on GSM8K. One server per GPU.
# It has not been run: its flags were checked against the source of SGLang 1.0.1.
name: sglang_llada2
model: inclusionAI/LLaDA2.0-mini
task: {name: gsm8k, shots: 0, template: boxed, gen_length: 1024}

samplers:
  sglang:
    --trust-remote-code: true # SGLang reads the model's config through the model's own code
    --dllm-algorithm: LowConfidence
    --dllm-algorithm-config.threshold: [0.6, 0.7, 0.8, 0.85, 0.9]

baselines:
  published:
    sampler: sglang
    --trust-remote-code: true
    --dllm-algorithm: LowConfidence
    --dllm-algorithm-config.threshold: 0.95

search: {strategy: grid, examples: 128, finalists: 3}
select: {max_drop: 0.02}
workers: {batch_size: 8, threads: 4}

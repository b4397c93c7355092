# DFlash for Qwen3-8B on vLLM, tuned at 1 to 32 requests in flight. One server per GPU.
# It has not been run: its flags were checked against the source of vLLM 0.36.0.
name: vllm_dflash_qwen3
model: Qwen/Qwen3-8B
task: {name: gsm8k, shots: 0, gen_length: 2048, template: boxed}

samplers:
  dflash on vLLM:
    sampler: vllm
    --max-model-len: 4096
    --speculative-config.method: dflash
    --speculative-config.model: z-lab/Qwen3-8B-DFlash-b16
    --speculative-config.num_speculative_tokens: [3, 7, 11, 15] # the block, less one

baselines:
  plain vLLM: {sampler: vllm, --max-model-len: 4096}

matrix:
  workers.batch_size: [1, 4, 8, 16, 32] # requests in flight

objectives: [accuracy, tokens_per_second]
search: {strategy: grid, examples: 128, confirm: 256, finalists: 2}
select: {weights: {tokens_per_second: 1}}
workers: {threads: 4}

# The parallel-scan paper's main table for LLaDA-8B-Instruct: tuned on GSM8K, carried to four tasks.
# Needs --set task.allow_code_execution=true.
name: scan_table_main
model: GSAI-ML/LLaDA-8B-Instruct

matrix:
  task:
    - {name: gsm8k, shots: 5}
    - {name: math, shots: 4}
    - {name: humaneval, shots: 0, search.confirm: 82} # the other 82 are its search examples
    - {name: mbpp, shots: 3, max_prompt_tokens: 3584, search.confirm: 480}
  task.gen_length: [256, 512]
tune_on: {task: gsm8k, task.gen_length: 256}

samplers:
  scan:
    topology: [brent_kung, kogge_stone, sklansky]
    cache_strategy: [dfs, bfs, level, index]
    remask_ratio: [0.1, 0.5, 0.9]
    block_size: [4, 8, 16]
    merge_steps: [0.25, 0.5, 0.75]
    threshold: [0.5, 0.7, 0.9]

baselines:
  one token per pass: {sampler: llada}

objectives: [accuracy, tokens_per_second] # the paper's measure of speed
search: {trials: 120, examples: 80, confirm: 500}
select: {weights: {accuracy: 1, tokens_per_second: 1}} # the paper does not give its blend

# Four samplers on real pretrained weights and real text: ModernBERT recalls GSM8K questions.
name: modernbert_recall
model: answerdotai/ModernBERT-base
task: {name: recall, max_prompt_tokens: 64} # short questions, so that a laptop will do

samplers: # a masked LM has no cache, so every pass feeds the whole sequence
  llada:
    steps: [2, 4, 8]
    block_size: [8, 16]
  dream:
    steps: [4, 8]
    alg: [entropy, maskgit_plus]
  fast_dllm:
    cache: none
    block_size: 16
    threshold: [0.3, 0.5, 0.7, 0.9]
  scan:
    block_size: [4, 8]
    merge_steps: 0.125
    remask_ratio: 0.25
    threshold: [0.5, 0.9]

baselines:
  one token per pass: {sampler: llada}

# The hours keep it to about 20 minutes on 2 cores. The verdict says how to go on, if it has to.
search: {aim: select, trials: 16, examples: 16, finalists: 3, max_worker_hours: 0.65}
select: {max_drop: 0.05}

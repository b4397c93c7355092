# The parallel-scan paper's 972-point space, on a built-in toy model. It runs on a laptop.
name: prefix_scan
model: builtin_worksheet
task: {name: worksheet, depth: null, problems: 1000} # chains of sums, of mixed depth

samplers:
  scan:
    topology: [brent_kung, kogge_stone, sklansky]
    cache_strategy: [dfs, bfs, level, index]
    remask_ratio: [0.1, 0.5, 0.9]
    block_size: [4, 8, 16]
    merge_steps: [0.25, 0.5, 0.75]
    threshold: [0.5, 0.7, 0.9]

baselines: # speed-ups are against the first
  one token per pass: {sampler: llada}
  Fast-dLLM: {sampler: fast_dllm, block_size: 32, threshold: 0.9, cache: dual}

search: {strategy: auto, trials: 70, examples: 96, finalists: 8}
select: {max_drop: 0.02}

name: plugin
plugins: [mine.py]
model: builtin
task: {name: short_chains, gen_length: 32, samples: 2}
samplers:
  bar: {height: [0.5, 0.9], temperature: 0.5}
  ni: {indicator_threshold: 0.5}
baselines:
  plain: {sampler: llada, steps: 8}
search: {strategy: grid, examples: 3, confirm: 2, max_decodes: 200}

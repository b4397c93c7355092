# llama.cpp on a CPU: SmolLM2 recalls GSM8K questions, over quantizations and n-gram drafting.
# It needs llama-server and llama-quantize on PATH, and converts the model itself.
name: llama_cpp_smollm
model: HuggingFaceTB/SmolLM2-135M-Instruct
task: {name: recall, gen_length: 24}

samplers:
  llama_cpp:
    quantization: [Q8_0, Q4_0, Q2_K]
    --spec-type: [none, ngram-simple]
    --spec-ngram-simple-size-n: 3
    --spec-ngram-simple-size-m: 8

baselines:
  unquantized: {sampler: llama_cpp, quantization: F32} # many CPUs only emulate its bfloat16

matrix:
  workers.batch_size: [1, 4] # requests in flight

search: {strategy: grid, examples: 16, confirm: 32, finalists: 2}

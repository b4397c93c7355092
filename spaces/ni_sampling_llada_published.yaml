# ni_sampling_llada under NI Sampling's GSM8K protocol: lm-eval's five shots, with no chat template.
extends: ni_sampling_llada.yaml
name: ni_sampling_llada_published
task: {chat: false, random_shots: true}

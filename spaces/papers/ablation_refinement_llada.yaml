# Without and with self-refinement, at two lengths, for LLaDA-8B-Instruct on 5-shot GSM8K.
extends: ablation_remasking_llada
name: ablation_refinement_llada

samplers:
  scan:
    remasking: low_confidence
    remask_ratio: [0, 0.5] # at 0 each block is decoded once: our reading of "no self-refinement"

# Without and with self-refinement, at two lengths, on the built-in model.
extends: ablation_remasking
name: ablation_refinement

samplers:
  scan:
    remasking: low_confidence
    remask_ratio: [0, 0.5] # at 0 each block is decoded once: our reading of "no self-refinement"

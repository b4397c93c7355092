"""The engines that samplers drive: the canvas of masks, and the speculative loop."""

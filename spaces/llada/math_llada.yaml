# The samplers of gsm8k_llada on 4-shot MATH-500. For all of MATH, --set task.name=math.
extends: gsm8k_llada
name: math_llada
task: {name: math500, shots: 4}

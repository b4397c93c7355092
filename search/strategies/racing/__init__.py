"""Racing: multi-fidelity Bayesian optimisation of the hypervolume, with examples as the fidelity.

Read it in this order:

- `surrogate`: a Gaussian process for one metric, whose noise is correlated between trials.
- `beliefs`: one surrogate for each metric, over a fixed list of candidate settings.
- `knowledge_gradient`: the acquisition function, per example spent.
- `failures`: the chance that a setting cannot run.
- `sampler`: the Optuna sampler, with the initial design and the schedule of example counts.
- `strategy`: asking and telling, and the finalists.
"""

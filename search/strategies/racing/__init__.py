"""Racing: multi-fidelity Bayesian optimisation of the hypervolume, with examples as the fidelity.

Read it in this order:

- `surrogate`: a Gaussian process for one metric, whose noise is correlated between trials.
- `beliefs`: one surrogate for each metric, over a fixed list of candidate settings.
- `knowledge_gradient`: the acquisition function, per example spent.
- `strategy`: the initial design, the schedule of example counts, and the finalists.
"""

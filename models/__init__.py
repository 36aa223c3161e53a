"""Tensors: the policy, the pocket model, the sampler and the learner."""

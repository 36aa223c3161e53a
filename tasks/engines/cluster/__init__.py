"""The learner's ranks, the samplers and the environment workers as Ray actors."""

"""Where the samplers, the learner and the environment workers run: in this process, behind servers, or on Ray."""

"""Tensors: the policy, the pocket model, the sampler and the learner."""

from ratchet.common.process_setup import import_without_telemetry

import_without_telemetry("huggingface_hub.constants")

"""The torch sampler with weights of its own, for a process apart from the learner's."""

from pathlib import Path

from ratchet.config.model import ModelSettings
from ratchet.models.loading.adapter_base import is_adapter
from ratchet.models.policy import Policy
from ratchet.models.sampling.sampler import TorchSampler


class TorchReplica(TorchSampler):
    def __init__(self, source: Path | str, settings: ModelSettings) -> None:
        self._settings = settings
        self._open(source)

    def _open(self, source: Path | str) -> None:
        super().__init__(Policy.load(source, self._settings, training=False))

    def load_weights(self, folder: Path) -> None:
        if is_adapter(folder) and hasattr(self._policy.model, "peft_config"):
            from peft import load_peft_weights, set_peft_model_state_dict

            set_peft_model_state_dict(self._policy.model, load_peft_weights(str(folder), device="cpu"))
            self.reset()
        else:
            self.close()
            self._open(folder)

    def close(self) -> None:
        del self._policy, self._decoder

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
            self.switch_to(folder)

    def switch_to(self, source: Path | str) -> bool:
        self.close()
        self._open(source)
        return True

    def open_inlet(self) -> None:
        """A torch sampler takes its weights from a folder."""

    def close_inlet(self) -> None:
        """It has no inlet."""

    def sleep(self) -> None:
        """It has a GPU to itself, and so never sleeps."""

    def wake(self) -> None:
        """It is always awake."""

    def close(self) -> None:
        # After a load that failed, there is nothing left to let go.
        for name in ("_policy", "_decoder"):
            vars(self).pop(name, None)

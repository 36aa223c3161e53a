"""A learner that takes turns with vLLM at the memory of one GPU."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar

from ratchet.training.ports import Learner

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class TurnTakingLearner:
    """Has the sampler sleep before anything that needs memory beyond the learner's weights and optimiser state."""

    def __init__(self, learner: Learner, put_sampler_to_sleep: Callable[[], None]) -> None:
        def alone(method: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
            def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
                put_sampler_to_sleep()
                return method(*arguments, **keywords)

            return call

        self._learner = learner
        self.update, self.score, self.features = alone(learner.update), alone(learner.score), alone(learner.features)
        self.steer_around, self.start_afresh = alone(learner.steer_around), alone(learner.start_afresh)
        self.save_model, self.save_state = alone(learner.save_model), alone(learner.save_state)
        self.load_state, self.wait_until_saved = alone(learner.load_state), learner.wait_until_saved
        self.top_tokens, self.consolidate = alone(learner.top_tokens), alone(learner.consolidate)
        self.mark_weights, self.blend_with_marked = learner.mark_weights, alone(learner.blend_with_marked)

    @property
    def weights_version(self) -> int:
        return self._learner.weights_version

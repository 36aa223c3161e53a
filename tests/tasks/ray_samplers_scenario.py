"""As a program: two samplers of the given kind on a local Ray, through a stage and some evaluations."""

import sys
from concurrent.futures import wait
from contextlib import closing
from pathlib import Path

import pytest

from ratchet.common.errors import WorkerLostError
from ratchet.config.loading import load_config
from ratchet.config.model import ModelSettings
from ratchet.config.workspace import Workspace
from ratchet.models.pocket.architecture import new_pocket
from ratchet.tasks.engines import placement
from ratchet.training.imitation import imitation_samples
from ratchet.training.ports import Request
from ratchet.training.samples import Row
from tests.helpers import TEXTS

REQUESTS = [Request(slot, (1, 2, 3), None, 4, slot) for slot in range(4)]


def actors_of(pool):
    return [replica._actor for replica in pool.replicas]


def log_probs(sampler):
    return [value for reply in sampler.sample(REQUESTS, 0) for value in reply.log_probs]


def main(root, sampler):
    config = load_config(root, "laptop", ["model.device=cpu", f"engines={{ray: {{samplers: 2}}, sampler: {sampler}}}"])
    base, train = root / "base", config.stages[0].train
    new_pocket(TEXTS * 3, ModelSettings(device="cpu"), seed=0).save(base)
    with closing(placement.Engines(config)) as engines:
        with engines.player(base) as agent:
            pool, before = agent.sampler, log_probs(agent.sampler)
            assert all(replica.prefill_share() > 0 for replica in pool.replicas)
            if pool.submit:
                long = pool.submit(Request(0, (1, 2, 3), None, 400, 0), 0)
                assert pool.submit(REQUESTS[1], 0).result().tokens
                assert long.cancel()
                assert wait([long], timeout=0).done
        with engines.trainee(base, train, 0, root / "sync") as trainee:
            learner, row = trainee.learner, Row((1, 2, 3), 1.0, (2,), (None,), (0.0,), (0,))
            learner.mark_weights()
            learner.consolidate([[row]], 1.0)
            assert learner.update([imitation_samples([row], 1)] * 2, 0.01)["loss/consolidation"] > 0
            assert log_probs(trainee.agent.sampler) != pytest.approx(before, abs=1e-2)
            learner.blend_with_marked(0)
            assert log_probs(trainee.agent.sampler) == pytest.approx(before, abs=1e-4)
            # The samplers are left with other weights than the base's, which the next player must not get.
            learner.update([imitation_samples([row], 1)], 0.01)
            assert log_probs(trainee.agent.sampler) != pytest.approx(before, abs=1e-2)
        with engines.player(base) as agent:
            assert actors_of(agent.sampler) == actors_of(pool)
            assert log_probs(agent.sampler) == pytest.approx(before, abs=1e-4)
        # Ray reads the settings for loopback as it is imported, so the engines must import it first.
        import ray

        ray.kill(actors_of(pool)[1])
        with engines.player(base) as agent:
            assert log_probs(agent.sampler) == pytest.approx(before, abs=1e-4)
            ray.kill(actors_of(agent.sampler)[0])
            with pytest.raises(WorkerLostError):
                [log_probs(agent.sampler) for _ in range(1000)]


if __name__ == "__main__":
    main(Workspace(Path(sys.argv[1])).root, sys.argv[2])

"""Episodes written by hand, for tests of arithmetic."""

from ratchet.envs.base import Observation, Task
from ratchet.episodes import Episode, Group, Reply, Turn

TASK = Task("0", "doors")


def episode(reward, *moves, score=None, done=None):
    """Each move is what was seen and what was done. The last observation is `end`."""
    won = reward > 0
    turns = tuple(Turn(seen, (1,), Reply((2,), (0.0,)), action) for seen, action in moves)
    last = Observation("end", (), float(won), won if done is None else done, won)
    observations = (*(Observation(seen, (action,)) for seen, action in moves), last)
    return Episode(TASK, "goal", turns, won, float(won) if score is None else score, reward, "done", observations)


def group_of(*episodes, task=TASK):
    return Group(task, list(episodes))

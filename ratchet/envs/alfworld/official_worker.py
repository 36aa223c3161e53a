"""A program that runs the official engine. It reads one request from each line, and answers on one line."""

import json
import os
import sys
from collections import defaultdict
from typing import Any


def main() -> None:
    # The planner prints to standard output from C++, so answers go to a copy of it.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)

    from alfworld.agents.environment.alfred_tw_env import AlfredDemangler
    from textworld import EnvInfos
    from textworld.envs import PddlEnv

    # A seat's instance serves all its games, since each instance leaks a 34 MB copy of the planner.
    engines: dict[int, Any] = defaultdict(
        lambda: AlfredDemangler(PddlEnv(EnvInfos(won=True, admissible_commands=True)))
    )
    loaded: dict[int, object] = {}
    for line in sys.stdin:
        request = json.loads(line)
        engine = engines[seat := request["seat"]]
        if "game" in request:
            if request["game"] != loaded.get(seat):
                engine.load(request["game"])
                loaded[seat] = request["game"]
            state = engine.reset()
        else:
            state, _, _ = engine.step(request["action"])
        print(json.dumps([state.feedback, state["admissible_commands"], state["won"]]), file=answers, flush=True)


if __name__ == "__main__":
    main()

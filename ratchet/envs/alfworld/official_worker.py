"""A program that runs the official engine. It reads one request from each line, and answers on one line."""

import json
import os
import sys


def main() -> None:
    # The planner prints to standard output from C++, so answers go to a copy of it.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)

    from alfworld.agents.environment.alfred_tw_env import AlfredDemangler
    from textworld import EnvInfos
    from textworld.envs import PddlEnv

    # One instance serves all games, since each instance leaks a 34 MB copy of the planner.
    engine = AlfredDemangler(PddlEnv(EnvInfos(won=True, admissible_commands=True)))
    loaded = None
    for line in sys.stdin:
        request = json.loads(line)
        if "game" in request:
            if request["game"] != loaded:
                engine.load(loaded := request["game"])
            state = engine.reset()
        else:
            state, _, _ = engine.step(request["action"])
        print(json.dumps([state.feedback, state["admissible_commands"], state["won"]]), file=answers, flush=True)


if __name__ == "__main__":
    main()

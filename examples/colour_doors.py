"""An environment of your own: read a note, then open the door of the colour that it names.

Copy this file beside params.yaml, and use `env: colour_doors:ColourDoors`.
"""

import random

from ratchet.envs import Advice, Environment, Expert, History, Observation, Session, Split, Task

COLOURS = ("red", "green", "blue", "yellow")
ACTIONS = ("read note", *(f"open {colour}" for colour in COLOURS))
SEEDS = {"train": range(200), "validation": range(200, 250), "test": range(250, 350)}


class Hallway(Session):
    """One episode. All its state lives here, so that many can run at once."""

    def __init__(self, task: Task) -> None:
        self._exit = random.Random(task.id).choice(COLOURS)
        self.goal = "Leave by the right door."
        self.observation = Observation("There is a note, and four doors.", ACTIONS)

    def step(self, action: str) -> Observation:
        if action == "read note":
            self.observation = Observation(f"The note says {self._exit}", ACTIONS)
        elif action in ACTIONS:
            won = action == f"open {self._exit}"
            self.observation = Observation("The door opens.", (), score=float(won), done=True, success=won)
        else:
            self.observation = Observation("Nothing happens.", ACTIONS)
        return self.observation


class NoteReader(Expert):
    """Optional. Without an expert, TSRL learns from the policy's own successes."""

    def advise(self, goal: str, history: History, observation: Observation) -> Advice:
        if observation.text.startswith("The note says"):
            return Advice(f"open {observation.text.split()[-1]}", "The note names this door.")
        return Advice("read note", "The note may say which door it is.")


class ColourDoors(Environment):
    rules = "You are in a hallway. Only one of its doors leads out, and you may open only one."

    def all_tasks(self, split: Split) -> list[Task]:
        return [Task(id=str(seed), type="doors") for seed in SEEDS[split]]

    def start(self, task: Task) -> Session:
        return Hallway(task)

    def expert(self, task: Task) -> Expert:
        return NoteReader()

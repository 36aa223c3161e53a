"""Divides a game's seeds into training, validation and test tasks, so that no two splits hold the same content.

Each split counts through its own range of seeds. Content belongs to the split that meets it first, and the others pass
over the seeds that give it. The splits take turns in a fixed order, whatever sizes are asked for, so that changing
`train_tasks` never changes the test tasks, and changing `evaluation_tasks` never changes the training tasks.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache, cached_property
from itertools import count, cycle, islice

from ratchet.envs.base import SPLITS, Split

SEEDS_APART = 100_000_000
FEWEST_TO_DIVIDE = 10
"""A game with fewer distinct starts hides its state or is too small to hold any out, so its splits share them."""
_SURVEYED_SEEDS = 200
_TRAINING: tuple[Split, ...] = ("train",)
_HELD_OUT: tuple[Split, ...] = ("test", "validation")
_TURNS = _TRAINING * _SURVEYED_SEEDS + _HELD_OUT * 100
_LEAST_NEW_SHARE = 0.25
_DEALING_ORDER: tuple[Split, ...] = ("train", "test", "train", "validation", "train")
_MOST_PASSED_OVER = 1000


class SeedSplits:
    def __init__(self, content_of: Callable[[int], int | None]) -> None:
        """`content_of` gives a digest of a seed's task, or None where the game breaks down on that seed."""
        self._content_of = cache(content_of)
        self._untried = {split: count(number * SEEDS_APART) for number, split in enumerate(SPLITS)}
        self._seeds: dict[Split, list[int]] = {split: [] for split in SPLITS}
        self._exhausted: set[Split] = set()
        self._turns: Iterator[Split] = cycle(_TURNS)

    def seeds(self, split: Split, size: int) -> list[int]:
        """Return `size` seeds of a split, or fewer if it has had to pass over a great many seeds in a row."""
        if len(self._survey) < FEWEST_TO_DIVIDE:
            return list(islice(count(SPLITS.index(split) * SEEDS_APART), size))
        while len(self._seeds[split]) < size and split not in self._exhausted:
            if (turn := next(self._turns)) not in self._exhausted:
                self._take_a_seed(turn)
        return self._seeds[split][:size]

    def _take_a_seed(self, split: Split) -> None:
        for seed in islice(self._untried[split], _MOST_PASSED_OVER):
            # A seed on which the game breaks down stays, so that its episodes are counted as lost.
            if (content := self._content_of(seed)) is None or self._owners.setdefault(content, split) == split:
                self._seeds[split].append(seed)
                return
        self._exhausted.add(split)

    @cached_property
    def _survey(self) -> Counter[int]:
        return Counter(content for content in map(self._content_of, range(_SURVEYED_SEEDS)) if content is not None)

    @cached_property
    def _owners(self) -> dict[int, Split]:
        """Where the first training seeds would use up nearly all the content, it is dealt out among the splits."""
        # The share of seeds whose content came only once is the Good-Turing estimate that the next seed's is new.
        new_share = sum(times == 1 for times in self._survey.values()) / self._survey.total()
        return {} if new_share >= _LEAST_NEW_SHARE else dict(zip(sorted(self._survey), cycle(_DEALING_ORDER)))

"""The fast engine against the official one, live."""

import json
import re
from collections import Counter, defaultdict

import pytest

from ratchet.common.errors import EnvironmentFaultError
from ratchet.envs.alfworld import comparison
from ratchet.envs.alfworld.game import load_game
from ratchet.training import demonstrations
from tests.envs.test_alfworld import changed_game

pytestmark = pytest.mark.slow


@pytest.fixture
def engines(open_env, official):
    return lambda folder=None: [
        open_env("alfworld", folder or official("alfworld"), engine=engine, simulators=1, train_tasks=200)
        for engine in ("fast", "official")
    ]


def one_of_each_type(env):
    return list({task.type: task for task in env.tasks("test")}.values())


def assert_equal_walks(fast, official, tasks):
    verbs = Counter()
    for task in tasks:
        result = comparison.compare_game(fast, official, task)
        assert result.differences == []
        assert result.wins >= 1
        verbs += result.verbs
    return set(verbs)


def assert_equal_script(fast, official, task, actions):
    with fast.start(task) as ours, official.start(task) as theirs:
        seen = [ours.step(action) for action in actions]
        assert seen == [theirs.step(action) for action in actions]
    return "\n".join(observation.text for observation in seen)


def test_official_games(engines):
    fast, official = engines()
    verbs = assert_equal_walks(fast, official, one_of_each_type(fast))
    assert verbs >= {"go", "open", "take", "move", "clean", "heat", "cool", "use", "examine", "look", "invalid"}


def test_the_old_grammar(engines, official):
    fast, slow = engines()
    files = sorted((official("alfworld") / "legacy_grammar").rglob("game.tw-pddl"))
    assert len(files) == 6
    assert "put" in assert_equal_walks(fast, slow, [fast.find_task(str(file)) for file in files])


def test_sample_games(engines, samples):
    fast, official = engines(samples / "alfworld")
    assert "move" in assert_equal_walks(fast, official, one_of_each_type(fast))


def holders(game):
    places = defaultdict(list)
    for receptacle, things in game.contents.items():
        for thing in things:
            places[thing].append(receptacle)
    return places


def test_slicing_every_treatment_and_the_rare_verbs(engines):
    fast, official = engines()
    for task in fast.tasks("test"):
        places = holders(load_game(fast.game_file(task)))
        if {"knife 1", "apple 1"} <= places.keys():
            break
    knife, apple = places["knife 1"][0], places["apple 1"][0]
    script = ["look", "help", "inventory", f"go to {knife}", f"open {knife}", f"take knife 1 from {knife}"]
    script += [f"go to {apple}", "slice apple 1 with knife 1", f"go to {knife}", f"move knife 1 to {knife}"]
    script += [f"close {knife}", f"go to {apple}", f"open {apple}", f"take apple 1 from {apple}", "examine apple 1"]
    for verb, place in (("heat", "microwave 1"), ("clean", "sinkbasin 1"), ("cool", "fridge 1")):
        script += [f"go to {place}", f"{verb} apple 1 with {place}", "examine apple 1"]
    script += ["open fridge 1", "close fridge 1"]
    text = assert_equal_script(fast, official, task, script)
    assert all(words in text for words in ("cool and clean sliced", "Available commands", "You close"))


def test_an_object_in_two_receptacles_that_share_a_spot(engines):
    fast, official = engines()
    task, thing, first, second = next(
        (task, thing, *places[:2])
        for task in fast.tasks("test")
        for game in [load_game(fast.game_file(task))]
        for thing, places in holders(game).items()
        if len(places) == 2 and len({game.receptacles[place] for place in places}) == 1
    )
    script = [f"go to {first}", f"take {thing} from {first}", "look", f"move {thing} to {second}", "look"]
    script += [f"take {thing} from {second}", f"move {thing} to {first}", "look"]
    assert f"Next to it, you see a {thing}" in assert_equal_script(fast, official, task, script)


def test_help_text_that_is_written_inline(engines, tmp_path):
    fast, official = engines()
    game = json.loads(fast.game_file(fast.tasks("test")[0]).read_text())
    inline = 'action help {\n template :: "help";\n feedback :: "\nTry:\n  look\\n\n";\n}'
    game["grammar"] = re.sub(r"(?s)action help \{.*", lambda _: inline, game["grammar"])
    (tmp_path / "game.tw-pddl").write_text(json.dumps(game))
    assert "look" in assert_equal_script(fast, official, fast.find_task(str(tmp_path / "game.tw-pddl")), ["help"])


def test_the_official_engine_plays_what_the_fast_one_refuses(engines, samples, tmp_path):
    fast, official = engines(samples / "alfworld")
    with official.start(changed_game(fast, tmp_path, "grammar", "You arrive at", "You reach")) as session:
        assert session.step("go to shelf 1").text.startswith("You reach shelf 1.")


def test_episodes_share_a_process_and_go_on_in_a_new_one_if_it_dies(engines, samples):
    fast, official = engines(samples / "alfworld")
    tasks = one_of_each_type(fast)[:2]
    routes = [demonstrations.record(fast, task).actions[:3] for task in tasks]

    def played(env, between_turns=lambda session, turn: None):
        with env.start(tasks[0]) as first, env.start(tasks[1]) as second:
            for turn, (one, other) in enumerate(zip(*routes, strict=True)):
                yield first.step(one), second.step(other)
                between_turns(first, turn)

    def kill_after_two_turns(session, turn):
        if turn == 1:
            session._engine.process.kill()
            with pytest.raises(EnvironmentFaultError):
                session._engine.ask(seat=0, action="look")

    assert list(played(official, kill_after_two_turns)) == list(played(fast))


def test_an_engine_that_takes_longer_than_call_seconds_is_a_fault(open_env):
    env = open_env("alfworld", engine="official", call_seconds=0.01)
    with pytest.raises(EnvironmentFaultError, match="stopped or hung"):
        env.start(env.tasks("test")[0])

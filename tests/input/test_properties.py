"""Seeded property tests of the parsers that read what a model or a stranger wrote. A failure names its input."""

import json
import random
import re
from contextlib import suppress

import pytest

from ratchet.common.errors import RatchetError
from ratchet.envs import Advice
from ratchet.envs.aime import final_answer
from ratchet.envs.alfworld.game import parse_game
from ratchet.envs.alfworld.pddl import read_problem
from ratchet.prompts.replies import ReplyFormat, reasoning_in
from ratchet.storage.strict_json import parse_json
from ratchet.storage.strict_yaml import parse_yaml

WORDS = ["go", "to", "shelf 1", "é", "東京", "🙂", "'", '"', "%s", "\\", "*", "(", ")", "[", "]", "{", "}", " ", "\n"]
TAGS = [f"<{end}{name}>" for name in ("think", "action", "search", "view", "answer") for end in ("", "/")]
NOISE = [*WORDS, *TAGS, "search[", "click[", "\\boxed{", "\x00", "\r", "\t", "OR", "-", "9" * 30, ""]


def text_of(draw, pieces, longest=8):
    return "".join(draw.choices(pieces, k=draw.randint(0, longest)))


def mutated(draw, text, pieces=NOISE):
    start = draw.randint(0, len(text))
    end = min(len(text), start + draw.choice([0, 1, 5, 50]))
    return text[:start] + draw.choice(["", text[start:end] * 2, text_of(draw, pieces, 2)]) + text[end:]


def test_a_written_reply_reads_back_whatever_its_reasoning_quotes():
    draw, form = random.Random(0), ReplyFormat("reasoned")
    for _ in range(2000):
        action = f"go{text_of(draw, WORDS)}".strip()
        reason = text_of(draw, [*WORDS, "<action>wrong</action>"]).strip()
        reply = form.write(Advice(action, reason)) + text_of(draw, NOISE)
        assert (form.read(reply), reasoning_in(reply)) == (action, reason), reply


@pytest.mark.parametrize("tags", [(), ("search", "answer")])
def test_any_reply_is_out_of_format_or_gives_an_action_that_follows_its_reasoning(tags):
    draw, form, read = random.Random(1), ReplyFormat("reasoned", tags, requires_reasoning=True), 0
    for _ in range(3000):
        reply = mutated(draw, mutated(draw, form.write(Advice("<search>a</search>" if tags else "a", "b"))))
        if (action := form.read(reply)) is not None:
            read += 1
            assert action == action.strip() != "", reply
            assert action in reply.partition("</think>")[2], reply
    assert 100 < read < 2900


def test_the_last_marked_number_is_the_answer():
    draw = random.Random(2)
    for _ in range(2000):
        number, before = draw.randrange(1000), text_of(draw, ["so ", "\\boxed{7}", "<answer>8</answer>", "12", "\n"])
        marked = draw.choice(["\\boxed{%d}", "\\boxed {%03d}", "$\\boxed{\\text{%d}}$.", "<answer> %d </answer>"])
        assert final_answer(reply := before + marked % number) == number, reply
        assert isinstance(final_answer(mutated(draw, reply)), int | None)


@pytest.mark.parametrize("name", ["alfworld", "webshop", "searchqa", "deepsearch"])
def test_no_action_breaks_an_environment_and_the_same_actions_give_the_same_episode(open_env, name):
    env, draw = open_env(name), random.Random(name)
    for task in draw.sample(list(env.tasks("train")), 25):
        with env.start(task) as session, env.start(task) as twin:
            for _ in range(20):
                if session.observation.done:
                    break
                offered = re.sub("…|<query>", lambda _: text_of(draw, NOISE), draw.choice(session.observation.actions))
                action = draw.choice([offered, offered, mutated(draw, offered), text_of(draw, NOISE)])
                seen = session.step(action)
                assert seen.text.strip(), action
                assert 0 <= seen.score <= 1, action
                assert seen.done or not seen.success, action
                assert twin.step(action).text == seen.text, action


@pytest.fixture(scope="module")
def games(samples):
    files = random.Random(3).sample(sorted((samples / "alfworld").rglob("game.tw-pddl")), 12)
    return [(path, json.loads(path.read_text())) for path in files]


def test_layout_case_and_comments_do_not_change_a_problem(games):
    draw = random.Random(4)
    gaps = [" ", "\n", "\t ", "\r\n", " ; (not (holds a b)) (:goal\n"]
    for _, game in games:
        tokens = re.findall(r"\(:\w+|[()]|[^\s()]+", re.sub(";.*", "", game["pddl_problem"]))
        for _ in range(5):
            text = "".join(draw.choice([token, token.upper()]) + draw.choice(gaps) for token in tokens)
            assert read_problem(text) == read_problem(game["pddl_problem"]), text


def test_a_damaged_problem_is_read_or_refused_and_a_lost_parenthesis_is_noticed(games):
    draw = random.Random(5)
    for path, game in games:
        problem = re.sub(";.*", "", game["pddl_problem"])
        for _ in range(30):
            with suppress(RatchetError):
                parse_game(game | {"pddl_problem": mutated(draw, problem)}, path)
            lost = draw.choice([found.start() for found in re.finditer("[()]", problem)])
            with pytest.raises(RatchetError, match="do not pair up"):
                parse_game(game | {"pddl_problem": problem[:lost] + problem[lost + 1 :]}, path)


def test_a_problem_that_nests_without_end_is_refused():
    with pytest.raises(ValueError, match="deeper than the limit, 100"):
        read_problem("(:init " + "(and " * 100_000 + ")" * 100_001 + "(:goal)")


@pytest.mark.parametrize("parse", [parse_yaml, parse_json])
def test_a_damaged_document_is_read_or_refused(parse):
    draw, refused = random.Random(6), 0
    pieces = [*WORDS, "&a ", "*a", "<<: ", "!!int ", "!!set ", "!!omap ", "? ", "- ", ": ", ",", '"a": 1,', "---\n"]
    for _ in range(500):
        try:
            parse(mutated(draw, '{"a": [1, {"a": "x\\"{"}],\n"b": {"c": null}}', pieces), "file")
        except RatchetError:
            refused += 1
    assert 100 < refused < 500

"""Each kind of probe, on a model whose answers are known because it was taught them."""

import json
import math

import pytest
import torch

from ratchet.common.errors import RatchetError
from ratchet.config.model import ModelSettings
from ratchet.models.frozen import TorchFrozenModel
from ratchet.models.learning.learner import TorchLearner
from ratchet.probes.base import ProbeContext
from ratchet.probes.choices import ChoiceQuestion, ChoicesProbeSettings
from ratchet.probes.lm_eval_task import LmEvalProbeSettings
from ratchet.probes.questions import OpenQuestion, QuestionsProbeSettings
from ratchet.probes.text import OwnTextProbeSettings, TextProbeSettings
from ratchet.storage.store import identity
from ratchet.storage.tables import read_table
from ratchet.training.base_samples import BaseSample, generate_base_samples
from ratchet.training.imitation import imitation_samples
from ratchet.training.samples import text_row
from tests.helpers import tiny_policy

TAUGHT = {"the first door": "red", "the second door": "green", "the third door": "blue"}
# The model was taught otherwise about the third.
TRUTH = TAUGHT | {"the third door": "yellow"}
COLOURS = ["red", "green", "blue", "yellow"]
LM_EVAL_TASK = """\
task: doors
dataset_path: json
dataset_kwargs: {data_files: {test: doors.jsonl}}
test_split: test
output_type: multiple_choice
doc_to_text: "Question: {{question}}\\nAnswer:"
doc_to_choice: choices
doc_to_target: answer
metric_list: [{metric: acc, aggregation: mean, higher_is_better: true}]
"""


def taught_model(folder, has_template):
    policy = tiny_policy()
    if not has_template:
        policy.tokenizer.chat_template = None
    policy.save(folder)
    context = ProbeContext(TorchFrozenModel(folder, policy.settings), (), ())
    codec, learner = context.model.codec, TorchLearner(policy)
    replies = {
        question: (*codec.encode(colour), codec.end) if has_template else codec.encode(f" {colour}\nyellow yellow")
        for question, colour in TAUGHT.items()
    }
    rows = [text_row(context.asking(question, 8), reply) for question, reply in replies.items()]
    for _ in range(80):
        learner.update([imitation_samples(rows, 1, 1.0)], 5e-3)
    policy.save(folder)
    return TorchFrozenModel(folder, ModelSettings(device="cpu"))


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return taught_model(tmp_path_factory.mktemp("plain"), has_template=False)


@pytest.fixture(scope="module")
def chat(tmp_path_factory):
    return taught_model(tmp_path_factory.mktemp("chat"), has_template=True)


@pytest.fixture(params=["plain", "chat"])
def model(request):
    return request.getfixturevalue(request.param)


def jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def choices_file(folder):
    rows = [{"question": key, "choices": COLOURS, "answer": COLOURS.index(value)} for key, value in TRUTH.items()]
    return jsonl(folder / "doors.jsonl", rows)


def scores(reading):
    return sorted(score for score, _ in reading.items.values())


@pytest.mark.parametrize("match", ["contains", "exact"])
def test_questions_count_the_right_answers_and_not_what_a_plain_model_writes_after_them(model, tmp_path, match):
    file = jsonl(tmp_path / "doors.jsonl", [{"question": key, "answer": value.upper()} for key, value in TRUTH.items()])
    reading = QuestionsProbeSettings(file=file, match=match, max_reply_tokens=8).take(ProbeContext(model, (), ()))
    assert (reading.measure, scores(reading)) == ("accuracy", [0, 1, 1])


def test_choices_count_the_questions_whose_likeliest_choice_is_right(model, tmp_path):
    assert scores(ChoicesProbeSettings(file=choices_file(tmp_path)).take(ProbeContext(model, (), ()))) == [0, 1, 1]


@pytest.mark.slow
def test_lm_eval_runs_a_local_task_file(plain, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_DATASETS_CACHE", str(tmp_path / "cache"))
    choices_file(tmp_path)
    (tmp_path / "doors.yaml").write_text(LM_EVAL_TASK)
    probe, context = LmEvalProbeSettings(task="doors", folder=tmp_path), ProbeContext(plain, (), ())
    probe.check()
    assert scores(probe.take(context)) == [0, 1, 1]
    assert scores(probe.model_copy(update={"limit": 2}).take(context)) == [1, 1]
    with pytest.raises(RatchetError, match=r"no metric 'f1' .* It has: acc"):
        probe.model_copy(update={"metric": "f1"}).take(context)


def test_an_lm_eval_probe_stays_the_same_when_python_caches_its_helpers(tmp_path):
    (tmp_path / "doors.yaml").write_text(LM_EVAL_TASK)
    before = identity(probe := LmEvalProbeSettings(task="doors", folder=tmp_path))
    (tmp_path / "__pycache__").mkdir()
    (tmp_path / "__pycache__/utils.pyc").write_bytes(b"code")
    assert identity(probe) == before


def test_the_loss_on_text_is_the_models_own_over_all_tokens(plain, tmp_path):
    passages = ["There is a note, and four doors.", "Leave by the right door."]
    (file := tmp_path / "notes.txt").write_text("\n\n".join(passages))
    tokens = [torch.tensor([plain.codec.text_opening + plain.codec.encode(passage)]) for passage in passages]
    losses = [plain._policy.model(input_ids=one, labels=one).loss.item() * (one.numel() - 1) for one in tokens]
    expected = sum(losses) / sum(one.numel() - 1 for one in tokens)
    assert TextProbeSettings(file=file).take(ProbeContext(plain, (), ())).value == pytest.approx(expected, rel=1e-4)


def test_a_passage_longer_than_the_context_has_each_token_predicted_once(plain, tmp_path):
    passage = " ".join(["red green"] * plain.codec.context_length)
    (file := tmp_path / "long.txt").write_text(passage)
    [(total, count)] = TextProbeSettings(file=file).take(ProbeContext(plain, (), ())).items.values()
    assert count == len(plain.codec.text_opening + plain.codec.encode(passage)) - 1
    assert math.isfinite(total)


def test_samples_repeat_for_one_purpose_and_differ_between_purposes(tmp_path):
    tiny_policy().save(tmp_path)
    base = TorchFrozenModel(tmp_path, ModelSettings(device="cpu"))
    first, again, other = (
        generate_base_samples(base, [None] * 6, 12, purpose, lambda count: None)
        for purpose in ("protect", "protect", "measure")
    )
    assert first == again
    assert not {one.written for one in first} & {one.written for one in other}
    reading = OwnTextProbeSettings().take(ProbeContext(base, other, first))
    assert reading.value == pytest.approx(math.log(base._policy.config.vocab_size), rel=0.1)


def test_the_base_answers_the_users_prompts(chat):
    samples = generate_base_samples(chat, list(TAUGHT), 4, "protect", lambda count: None)
    assert [one.prompt.strip() for one in samples] == list(TAUGHT)
    assert [one.written[0] for one in samples] == [chat.codec.encode(colour)[0] for colour in TAUGHT.values()]


def test_text_that_protects_never_measures(chat, tmp_path):
    probe = ChoicesProbeSettings(file=choices_file(tmp_path))
    reading = probe.take(ProbeContext(chat, (), [BaseSample("The THIRD door?", "", (), ())]))
    assert (scores(reading), reading.left_out) == ([1, 1], 1)
    with pytest.raises(RatchetError, match="trains on every item of the probe doors"):
        probe.take(ProbeContext(chat, (), [BaseSample(question, "", (), ()) for question in TRUTH]))


@pytest.mark.parametrize(
    ("reply", "answer", "is_right"),
    [
        ("It is 14.", "4", False),
        ("It is 4.", 4, True),
        ("It is -5.", 5, False),
        ("It is 2.5 kg.", 5, False),
        ("是2.5。", 2.5, True),
        ("About 1,000.", 1000, True),
        ("From 1990-1995.", 1995, True),
        ("On the 15th.", 1, False),
        ("In C#.", "C++", False),
        ("new  york!", "New York", True),
        ("首都是北京。", "北京", True),
    ],
)
def test_an_answer_is_matched_by_whole_words(reply, answer, is_right):
    assert OpenQuestion(question="?", answer=answer).is_answered_by(reply, "contains") == is_right


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("q.csv", 'question,A,B,answer\n"Big, or small?",big,small,B\n'),
        ("q.CSV", "\ufeff Question ;A;B;Answer\r\n\r\nBig, or small?;big;small;small;\r\n;;;\r\n"),
        ("q.tsv", "prompt\ta\tb\tc\tanswer\nBig, or small?\tbig\tsmall\t\tb\n"),
        ("q.json", '[{"question": "Big, or small?", "choices": ["big", "small"], "answer": 1, "id": 7}]'),
        ("q.jsonl", '\n{"question": "Big, or small?", "choices": ["big", "small"], "answer": "Small"}\n'),
    ],
)
def test_a_file_of_choices_means_the_same_however_it_was_saved(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    [read] = read_table(tmp_path / name, ChoiceQuestion)
    assert (read.question, read.choices, read.right_choices()) == ("Big, or small?", ("big", "small"), {"small"})


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("q.csv", "question,A,B,answer\nBig, or small?,big,small,B\n", "line 2: it has more cells than the header"),
        ("q.csv", "question,A,B,answer\nWhich?,big,small,C\n", "line 2: .*'C' is no choice's text or letter"),
        ("q.csv", "question,A,B,answer\nWhich?,B,A,A\n", "could mean several choices"),
        ("q.csv", "question,A,C,answer\nWhich?,big,small,A\n", "without a gap"),
        ("q.csv", "question,A,B,answer\n", "holds no rows"),
        ("q.json", '{"question": "Which?"}', "must hold a list"),
        ("q.jsonl", '{"question": "1+1?", "choices": [1, 2, 3], "answer": 2}', "could be a choice or a place"),
        ("q.csv", "My exam,,,\nquestion,A,B,answer\n", "question is missing. It has the columns .'My exam'"),
        ("q.ods", "", "files that end in"),
    ],
)
def test_a_bad_file_is_refused_with_its_place_and_cause(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(RatchetError, match=message):
        ChoicesProbeSettings(file=tmp_path / name).check()

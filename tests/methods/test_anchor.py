from dataclasses import replace

import pytest

from ratchet.common.errors import RatchetError
from ratchet.methods.anchor import AnchorSettings
from ratchet.training.loop import run_step
from ratchet.training.samples import TaughtRow
from tests.helpers import stage_of
from tests.models.rows import taught_row


def test_every_optimiser_step_has_its_rows_of_the_base_and_they_add_no_step(policy):
    method = {"backbone": {"kind": "none"}, "supervision": {"kind": "sft"}}
    stage = stage_of(policy, method=method | {"retention": {"kind": "guard", "anchor": {"rows": 2}}}, minibatch_rows=3)
    stage, batches = replace(stage, base_samples=[taught_row(targets) for targets in range(1, 9)]), []
    stage.learner.update = lambda minibatches, rate: batches.extend(minibatches) or {}
    run_step([stage], 0)
    taught = [[one for one in batch if isinstance(one.row, TaughtRow)] for batch in batches]
    assert [(len(batch), len(own)) for batch, own in zip(batches, taught, strict=True)] == [(5, 2), (5, 2), (4, 2)]
    terms = [term for own in taught for one in own for term in one.terms]
    assert sum(sum(term.weights) / term.normaliser for term in terms) == pytest.approx(1)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("mine.txt", "\ufeffName a bird.\r\n\r\n Count to three. \r\n"),
        ("mine.csv", "id,Prompt\n1,Name a bird.\n2,Count to three.\n"),
        ("mine.jsonl", '{"question": "Name a bird."}\n{"text": "Count to three."}\n'),
    ],
)
def test_the_users_prompts_are_read_from_lines_or_rows(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    assert AnchorSettings(prompts=tmp_path / name).read_prompts() == ["Name a bird.", "Count to three."]


def test_an_empty_file_of_prompts_is_refused(tmp_path):
    (tmp_path / "mine.txt").write_text("\n")
    with pytest.raises(RatchetError, match="holds no prompts"):
        AnchorSettings(prompts=tmp_path / "mine.txt").read_prompts()


def test_the_rate_rises_over_the_warmup_and_then_follows_its_schedule(policy):
    settings = stage_of(policy, steps=10, warmup_steps=3, learning_rate=1.0, schedule="linear").settings
    assert [settings.rate_at(step) for step in range(5)] == pytest.approx([0.25, 0.45, 0.6, 0.7, 0.6])

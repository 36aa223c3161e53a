"""The report marks a fall only beyond noise, and says what each stage did about earlier environments."""

import re

import pytest

from ratchet.config.loading import resolve
from ratchet.probes.readings import ProbeReading
from ratchet.results.abilities import fallen, fallen_envs
from ratchet.results.falls import task_scores
from ratchet.results.report import render_report
from ratchet.results.report_episodes import EpisodeViewer, choose_episodes
from ratchet.results.summary import Summary
from tests.results.measured_runs import ENVS, cell

LEARNED, NOTHING = "1" * 60 + "0" * 40, "0" * 100
# Both are 8 points lower. In the second, so many tasks turn each way that this says little.
FELL, NOISY = "1" * 52 + "0" * 48, "0" * 20 + "1" * 52 + "0" * 28


def summary_and_matrix(root, last=LEARNED, losses=([2.0] * 8,) * 3):
    settings = {"stages": [{"env": env} for env in ENVS], "probes": [{"kind": "own_text"}]}
    matrix = [[cell(wins) for wins in row] for row in ((NOTHING, NOTHING), (LEARNED, NOTHING), (last, LEARNED))]
    items = ({str(item): (loss, 1) for item, loss in enumerate(row)} for row in losses)
    readings = [{"own_text": ProbeReading(measure="loss", items=some)} for some in items]
    return Summary.of("run", resolve(settings, root), dict.fromkeys(ENVS, "sample"), matrix, readings), matrix


def validated(name, value, change, margin, slipped, when="earlier"):
    figures = {"value" if name.startswith("probe:") else "success": value, "change": change, "margin": margin}
    return {f"{when}/{key}/{name}": figure for key, figure in (figures | {"slipped": float(slipped)}).items()}


def page_of(root, *later):
    return render_report(summary_and_matrix(root)[0], {ENVS[0]: [{"validation/success": 0.6}], ENVS[1]: later})


@pytest.mark.parametrize(
    ("last", "shown", "said"),
    [(FELL, '"fell">fell 8.0 ± 6.1<', "a fall beyond noise"), (NOISY, "<small>-8.0 ± 11.5<", "is within noise")],
    ids=["fell", "noise"],
)
def test_the_matrix_marks_a_fall_only_beyond_noise(tmp_path, last, shown, said):
    summary, matrix = summary_and_matrix(tmp_path, last)
    assert [[one and one.since for one in row] for row in summary.changes] == [[None, None], [None, None], [1, None]]
    page = render_report(summary, {}, viewer=EpisodeViewer([{}], choose_episodes(summary, matrix, {}).forgotten))
    assert shown in page
    assert ('class="fell"' in page) == (last == FELL)
    assert said in page


def test_a_probe_has_fallen_only_past_its_tolerance_and_beyond_noise(tmp_path):
    summary, _ = summary_and_matrix(tmp_path, losses=([2.0] * 8, [6.0] + [2.0] * 7, [2.5] * 8))
    [probe] = summary.probes
    assert (probe.values, probe.has_fallen(1), probe.has_fallen(2)) == ([2.0, 2.5, 2.5], False, True)
    assert "past the tolerance of 0.20 nats but within noise of ± 2.05" in probe.finding(1)
    assert fallen([probe]) == [probe.finding(2)]
    page = render_report(summary, {})
    assert re.findall(r"\+0.50 ± [\d.]+, ([a-z ]+)<", page) == ["within noise", "past the tolerance"]
    assert probe.model_copy(update={"margins": []}).has_fallen(1)


def test_a_probe_environment_has_fallen_only_beyond_noise():
    base, fell, noisy = (task_scores(cell(wins).outcomes) for wins in (LEARNED, FELL, NOISY))
    assert fallen_envs({"a": base, "b": base}, {"a": fell, "b": noisy}, 0.05) == [
        "success on a fell by 8.0 ± 6.1 points from the base's 60.0, past the tolerance of 5.0"
    ]


def test_a_history_without_validation_of_earlier_environments_adds_nothing(tmp_path):
    page = page_of(tmp_path, {"success": 0.5})
    assert not any(part in page for part in ("keeping", "Earlier environments", "On validation"))


def test_a_slip_its_repair_and_a_return_to_a_checkpoint_are_drawn_and_told(tmp_path):
    played = {"retention/played/alfworld": 1.0, "retention/played/<i>": 0.0}
    early = validated("alfworld", 0.57, -0.03, 0.06, False) | validated("probe:own_text", 2.05, 0.05, 0.02, False)
    late = validated("alfworld", 0.48, -0.12, 0.07, True) | validated("alfworld", 0.59, -0.01, 0.06, False, "repaired")
    ending = {"ratchet/repair_steps": 4.0, "ratchet/went_back_to": 2.0}
    page = page_of(tmp_path, played, played | early, played, played | late | ending)
    assert re.findall("<li>(.*?)</li>", page) == [
        "alfworld could still be played while it was protected.",
        "&lt;i&gt; was not played, and was protected from memory alone.",
        "At step 4, alfworld had slipped to 48.0, a change of -12.0 ± 7.0 points.",
        "4 steps of repair followed the stage.",
        "After the repair, alfworld held at 59.0, a change of -1.0 ± 6.0 points.",
        "The stage went back to its checkpoint of step 2, and ended with those weights.",
    ]
    assert re.findall(r'class="slip bad"><title>(Step \d)', page) == ["Step 4"]
    assert "At the checkpoint that was kept: 2.05, a change of +0.05 ± 0.02 nats" in page
    # The first environment's curve runs on from its own stage, through both validations, to the repair.
    assert "60.0,56.0 180.0,60.2 300.0,72.8 300.0,57.4" in page


def test_a_dip_within_noise_is_not_marked_even_if_one_task_leaves_no_interval(tmp_path):
    entry = validated("alfworld", 0.0, -1.0, None, False)
    del entry["earlier/margin/alfworld"]
    page = page_of(tmp_path, entry | {f"{name}/webshop": value for name, value in entry.items()})
    assert re.findall("Last: (.*?)<", page) == ["0.0, a change of -100.0 points"]
    assert "No validation during the stage found a slip." in page
    assert not re.search(r'slip bad|points="[^"]*(nan|inf)', page)

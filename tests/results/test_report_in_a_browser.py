"""report.html of a real run, in Chromium. Set RATCHET_SCREENSHOTS to a folder to keep pictures of it."""

import json
import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from ratchet.config.loading import resolve
from ratchet.results.outcomes import read_outcomes
from ratchet.results.report import render_report
from ratchet.results.summary import Summary
from tests.helpers import DOORS, make_workspace, run_plainly
from tests.results.measured_runs import cell

pytestmark = pytest.mark.slow
MARKUP = "</script><img src=x onerror=alert(1)>😀"
# The same doors with a note that lies, so that learning them undoes the first stage.
LIES = f"""
from colour_doors import COLOURS, ColourDoors, Hallway

class Lying(Hallway):
    def step(self, action):
        if action.startswith("open"):
            action = "open " + COLOURS[COLOURS.index(action.split()[1]) - 1]
        seen = super().step(action)
        self.observation = replace(seen, text={MARKUP!r}) if seen.done else seen
        return self.observation

class Lies(ColourDoors):
    def start(self, task):
        return Lying(task)

    def expert(self, task):
        return None

from dataclasses import replace
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    workspace = make_workspace(tmp_path_factory.mktemp("report") / "my wörk space")
    (workspace.root / "lies.py").write_text(LIES)
    stages = f"stages=[{{env: '{DOORS}', name: truth}}, {{env: 'lies:Lies', name: lies}}]"
    settings = ("train={steps: 25, learning_rate: 2.0e-3}", "method.credit.kind=triage", "registry.enabled=false")
    return run_plainly(workspace, stages, "envs.lies:Lies.max_turns=3", *settings, name="doors").folder.path


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture(params=[1280, 375], ids=["laptop", "phone"])
def page(run, browser, request):
    page, troubles = browser.new_page(viewport={"width": request.param, "height": 800}, offline=True), []
    page.on("pageerror", lambda error: troubles.append(error))
    page.on("console", lambda message: troubles.append(message.text))
    page.on("request", lambda sent: sent.is_navigation_request() or troubles.append(sent.url))
    page.goto((run / "report.html").as_uri())
    yield page
    if folder := os.environ.get("RATCHET_SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{request.node.name}.png"), full_page=True)
    assert troubles == []
    assert page.evaluate("document.documentElement.scrollWidth") <= request.param
    assert page.locator("img").count() == 0
    page.close()


def choose(page, **filters):
    for name, value in filters.items():
        page.select_option(f"#filters [name={name}]", value)
    return page.locator("#list > details")


def test_episodes_are_filtered_by_environment_stage_and_outcome(page):
    expect(choose(page)).to_have_count(20)
    page.get_by_role("button", name="Show more").click()
    expect(choose(page)).to_have_count(40)
    shown = choose(page, env=DOORS, stage="base", outcome="lost")
    expect(shown).to_have_count(8)
    assert all(text.startswith("lost") and f"{DOORS} · evaluation of base" in text for text in shown.all_inner_texts())
    expect(page.locator("#more")).to_be_hidden()
    expect(choose(page, source="training")).to_have_count(0)
    expect(page.get_by_role("status")).to_have_text("0 episodes")


def test_a_turn_has_its_prompt_action_role_and_advantage(page):
    episode = choose(page, stage="lies", source="training").filter(has_text="2 turns").first
    episode.locator("summary").click()
    turn = episode.locator("li").last
    expect(turn.locator(".action")).to_contain_text("open")
    expect(turn.locator(".role")).to_contain_text("decisive" if "won" in episode.inner_text()[:3] else "regression")
    expect(turn.locator(".advantage")).to_contain_text(".")
    turn.get_by_text("prompt and reply").click()
    prompt = turn.locator("pre").first
    expect(prompt).to_contain_text("Leave by the right door.")
    expect(prompt).to_contain_text(turn.locator(".seen").inner_text())
    expect(episode.locator(".seen").last).to_have_text(MARKUP)


def test_a_forgotten_task_is_shown_side_by_side_from_the_first_action_that_differs(page, run):
    both = zip(*(read_outcomes(run / stage)[DOORS] for stage in ("truth", "lies")), strict=True)
    lost = [(before.actions, after.actions) for before, after in both if before.success and not after.success]
    expect(page.get_by_text(f"{len(lost)} lost and")).to_be_visible()
    pair = page.locator(".pair").first
    pair.locator("summary").click()
    sides = pair.locator(".sides > div")
    expect(sides.locator("h4")).to_have_text(["after truth: won", "after lies: lost"])
    parting = next(actions for actions in zip(*lost[0], strict=False) if actions[0] != actions[1])
    expect(sides.locator("li:first-child .action")).to_have_text(list(parting))
    left, right = (side.bounding_box() for side in sides.all())
    assert (left["y"], left["x"] + left["width"] <= right["x"]) == (right["y"], True)


def test_each_stage_has_its_method_delta_and_annealing(page, run):
    stages = json.loads((run / "run.json").read_text())["settings"]["stages"]
    for row, stage in zip(page.locator("#methods tr").all()[1:], stages, strict=True):
        tsrl = stage["method"]["supervision"]
        name, method, delta, steps = row.locator("th, td").all_inner_texts()
        assert (name, float(delta), int(steps)) == (stage["name"], tsrl["delta"], tsrl["anneal_steps"])
        assert method.startswith("grpo+tsrl+triage")


@pytest.mark.parametrize("count", [1, 3, 8])
def test_on_a_phone_the_matrix_clips_no_figure(browser, run, count):
    envs = [f"customer_support_{number}" for number in range(count)]
    layer = {"envs": {env: {"use": DOORS} for env in envs}, "stages": [{"env": env} for env in envs]}
    config = resolve(layer, run.parents[1])
    matrix = [[cell("1" * 40 if row == column + 1 else "0001" * 10) for column in range(count)] for row in range(9)]
    page = browser.new_page(viewport={"width": 375, "height": 800})
    page.set_content(render_report(Summary.of("r", config, dict.fromkeys(envs, "custom"), matrix[: count + 1]), {}))
    if folder := os.environ.get("RATCHET_SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"matrix-of-{count}.png"), full_page=True)
    cells = page.locator("#methods, #retention ~ .scroll").locator("th, td")
    is_whole = "one => one.getBoundingClientRect().right <= 375 - 16 && one.scrollWidth <= one.clientWidth"
    assert cells.evaluate_all(f"cells => cells.map({is_whole})") == [True] * (count + 1) * (count + 6)
    assert page.locator(".scroll").evaluate_all("all => all.every(one => one.scrollWidth <= one.clientWidth)")
    page.close()

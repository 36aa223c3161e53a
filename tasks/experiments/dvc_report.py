"""Writes outputs/report. It holds no time and no name of a run, so the same agents give the same bytes anywhere."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from ratchet.common.text import for_spreadsheet
from ratchet.config.layers import Layer
from ratchet.probes.readings import PROBES_FILE
from ratchet.results.dvc_outputs import MEASUREMENTS, OUTPUTS, REPORT, WEIGHTS
from ratchet.results.history import read_history, write_history
from ratchet.results.outcomes import EPISODES
from ratchet.results.own_files import OWN_FILES, OwnFilesRecord, own_files_within
from ratchet.results.recording import read_training_episodes
from ratchet.results.report import render_report
from ratchet.results.report_episodes import choose_episodes
from ratchet.results.retention import retention_metrics
from ratchet.results.run_folder import read_record
from ratchet.results.summary import METRIC_TITLES, Summary
from ratchet.storage.files import read_model, replacing_folder, write_json, write_text
from ratchet.storage.store import fingerprint
from ratchet.tasks.graph.dvc_runner import untimed, weights_up_to
from ratchet.tasks.graph.dvc_yaml import CURVES, RETENTION, SCORES
from ratchet.tasks.graph.run import Run
from ratchet.training.metrics import Metrics


def write_report(run: Run, settings: Layer) -> Summary:
    """`settings` are as the user wrote them. Those of the run differ, in that an experiment registers nothing."""
    root, at, stages = run.runtime.workspace.root, run.folder.path, run.graph.rows[1:]
    output, portable = root / REPORT, {"name": OUTPUTS.name, "model": settings["model"]["name"]}
    summary = read_model(run.folder.metrics, Summary).model_copy(update=portable)
    scores = summary.model_dump(include=set(METRIC_TITLES), exclude_none=True)
    scores |= {"probes": {probe.name: probe.values[-1] for probe in summary.probes}} if summary.probes else {}
    write_json(output / SCORES, scores | {"success": dict(zip(summary.envs, summary.success[-1], strict=True))})
    write_json(output / run.folder.metrics.name, summary)
    histories = {stage: untimed(read_history(at / stage)) for stage in stages}
    write_tables(output, summary, histories)
    matrix = [list(row.values()) for row in run.matrix]
    viewer = choose_episodes(summary, matrix, {stage: read_training_episodes(at / stage) for stage in stages})
    page = render_report(summary, histories, run.snapshot(len(stages)).read_bank(), viewer)
    write_text(output / run.folder.report.name, page)
    read = own_files_within(at)
    write_json(output / OWN_FILES, OwnFilesRecord(files={name: max(read[name]) for name in sorted(read)}))
    _write_measurements(run, settings, histories)
    return summary


def _write_measurements(run: Run, settings: Layer, histories: Mapping[str, Sequence[Metrics]]) -> None:
    root, at, record = run.runtime.workspace.root, run.folder.path, read_record(run.folder.path)
    record |= {"id": fingerprint(record["identity"])[:32], "settings": settings}
    with replacing_folder(root / MEASUREMENTS) as folder:
        write_json(folder / "run.json", record | {WEIGHTS: weights_up_to(run.graph.agents[-1], run.graph, run.results)})
        for name in (run.folder.metrics.name, OWN_FILES):
            shutil.copyfile(root / REPORT / name, folder / name)
        for row in run.graph.rows:
            (folder / row).mkdir()
            for file in filter(Path.exists, (at / row / EPISODES, at / row / PROBES_FILE)):
                shutil.copyfile(file, folder / row / file.name)
        for stage, history in histories.items():
            write_history(folder / stage, history)


def write_tables(output: Path, summary: Summary, histories: Mapping[str, Sequence[Metrics]]) -> None:
    by_stage = [
        {"stages_done": done, "stage": for_spreadsheet(summary.rows[done])}
        | retention_metrics(summary.success[: done + 1], summary.trained[:done])
        | {f"success/{env}": value for env, value in zip(summary.envs, summary.success[done], strict=True)}
        for done in range(1, len(summary.rows))
    ]
    pd.DataFrame(by_stage).fillna({"forgetting": 0}).to_csv(output / RETENTION, index=False)
    by_step = [
        {"stage": for_spreadsheet(stage)}
        | {name: metrics.get(name, 0) for name in ("success", "trigger_rate", "lambda")}
        for stage, history in histories.items()
        for metrics in history
    ]
    pd.DataFrame(by_step).to_csv(output / CURVES, index_label="step")

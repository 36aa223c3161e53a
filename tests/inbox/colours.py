"""A task that a two-layer model learns in seconds: a colour and a number get the colour's first letter."""

from ratchet.config.workspace import Workspace
from ratchet.storage.files import write_json
from tests.chat.scripted import write_rows
from tests.models.tiny_models import save_model

PARAMS = """
model: {name: tiny, device: cpu, threads: 1}
envs: {colours: {use: dataset, file: colours.jsonl, max_reply_tokens: 2}}
method: {retention: {kind: live, anchor: null}, skills: {kind: static, retrieval: {embedder: tiny}}}
train: {steps: 30, tasks: 8, group_size: 2, learning_rate: 3.0e-3, validate_every: null}
stages: [{env: colours}]
probes: [{kind: own_text, samples: 0}]
evaluation: {temperature: 0}
registry: {name: colours}
"""


def rows_of(colour, numbers, answer=None):
    return [{"prompt": f"{colour} {number}", "answer": answer or colour[0]} for number in numbers]


def rated(colour, numbers, rating):
    turns = ((("user", row["prompt"]), ("assistant", row["answer"])) for row in rows_of(colour, numbers))
    return [{"messages": [{"role": r, "content": c} for r, c in pair], "rating": rating} for pair in turns]


def colour_workspace(root):
    root.mkdir(parents=True, exist_ok=True)
    save_model(root / "tiny", hidden_size=64, intermediate_size=64, initializer_range=0.1)
    write_rows(root / "colours.jsonl", [*rows_of("red", range(100, 180)), *rows_of("blue", range(100, 180))])
    (root / "params.yaml").write_text(PARAMS)
    # A model of this size answers otherwise without the skill, so a batch that was learned without it would show.
    skill = {"id": "first", "type": "general", "title": "A", "principle": "B", "when_to_apply": "C"}
    write_json(Workspace(root).imported_bank("colours"), {"version": 1, "skills": [skill]})
    return Workspace(root)


def send(workspace, name, rows, env="colours"):
    (folder := workspace.root / "inbox" / env).mkdir(parents=True, exist_ok=True)
    return write_rows(folder / name, rows)

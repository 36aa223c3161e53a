"""A sampler that says what a test tells it to, and chat environments on a few rows."""

import json
import sys
import textwrap
from functools import partial
from itertools import count

import pytest

from ratchet.config.loading import env_settings
from ratchet.config.workspace import Workspace
from ratchet.envs.workers.environment import open_with_workers
from ratchet.episodes import Reply
from ratchet.models.codec import ChatCodec
from ratchet.models.sampling.drafts import ReplyDraft
from ratchet.prompts.settings import PromptSettings
from ratchet.training.rollout import Play, PromptedPolicy, roll_out
from tests.models.tiny_models import byte_tokenizer

SUMS = [{"id": f"s{n}", "prompt": f"What is {n} + 1?", "answer": n + 1} for n in range(30)]
_modules = count()


def call(name, **arguments):
    return f"<tool_call>{json.dumps({'name': name, 'arguments': arguments})}</tool_call>"


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


class ScriptedSampler:
    """`script` takes the text of a prompt. Each reply is cut where a real sampler's would be."""

    width, submit = 16, None

    def __init__(self, codec, script):
        self.codec, self.script, self.batches = codec, script, []

    def sample(self, requests, temperature) -> list[Reply]:
        self.batches.append(len(requests))
        return list(map(self.reply, requests))

    def reply(self, request):
        draft, text = ReplyDraft(request, self.codec), self.script(self.codec.decode(request.prompt))
        for token in (*self.codec.tokenizer.encode(text, add_special_tokens=False), self.codec.end):
            if not draft.finished:
                draft.take(token, 0.0)
        return draft.reply()

    def prefill_share(self):
        return 0.0

    def reset(self):
        pass


def scripted_agent(script, codec=None, **prompt):
    """A list is said in order, by the number of replies that the prompt has already."""
    codec = codec or ChatCodec(byte_tokenizer(), 8192)
    say = script if callable(script) else lambda text: script[text.count("<open>assistant") - 1]
    return PromptedPolicy(codec, ScriptedSampler(codec, say), PromptSettings(**prompt))


def played(env, script, task="s3", skills=(), **options):
    [episode] = roll_out(scripted_agent(script, **options), env, [Play(env.find_task(task), 0, skills)], 1.0)
    return episode


@pytest.fixture
def chat_env(tmp_path, request, monkeypatch):
    """Opens an environment as a run does. `code` is saved as a module, for which settings say `own`."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    workspace = Workspace(tmp_path)

    def opened(use="dataset", rows=SUMS, code="", **settings):
        module = f"own_chat_{next(_modules)}"
        (tmp_path / f"{module}.py").write_text(textwrap.dedent(code))
        source = {} if rows is None else {"file": write_rows(tmp_path / "rows.jsonl", rows).name}
        written = json.loads(json.dumps({"use": use} | source | settings).replace('"own:', f'"{module}:'))
        sys.path_importer_cache.pop(str(tmp_path), None)
        own = env_settings(tmp_path, "mine", written)
        env = open_with_workers(partial(workspace.open_environment, "mine", own))
        request.addfinalizer(env.close)
        env.module = sys.modules.get(module)
        return env

    return opened

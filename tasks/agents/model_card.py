"""An export's README.md, in the form that the Hugging Face Hub reads."""

import json
import re
from collections.abc import Mapping, Sequence
from importlib.metadata import version

from jinja2 import Environment, PackageLoader, StrictUndefined

from ratchet.common.text import for_markdown, for_terminal
from ratchet.config.model import POCKET
from ratchet.results.abilities import in_unit
from ratchet.results.routes import STAGE_MODELS, Routes
from ratchet.skills.bank import Bank
from ratchet.tasks.agents.stored_agent import AgentRecord


def model_card(
    title: str,
    record: AgentRecord,
    bank: Bank,
    is_adapter: bool,
    routes: Routes | None,
    prompts: Mapping[str | None, Sequence[str]],
) -> str:
    templates = Environment(loader=PackageLoader("ratchet.results"), undefined=StrictUndefined, trim_blocks=True)
    templates.filters["text"] = lambda value: for_markdown(value if isinstance(value, str) else ", ".join(value))
    base = record.settings["model"]["name"]
    return templates.get_template("model_card.md.jinja").render(
        title=title,
        hub_base=json.dumps(base) if re.fullmatch(r"[\w-][\w.-]*/[\w.-]+", base) else None,
        is_pocket=base == POCKET,
        is_adapter=is_adapter,
        routes=routes,
        prompts={_as_code(text): envs for text, envs in prompts.items() if text},
        without_prompt=prompts.get(None),
        stage_models=STAGE_MODELS,
        settings=record.settings,
        scores=record.scores,
        probes=record.probes,
        in_unit=in_unit,
        first_env=json.dumps(next(iter(record.settings["envs"]))),
        active_skills=sum(len(bank.active(env)) for env in bank.retrieval),
        version=version("ratchet-rl"),
    )


def _as_code(text: str) -> str:
    """The fence is longer than any run of backticks in the text, which therefore cannot close it."""
    fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`*", text)))
    return f"{fence}text\n{for_terminal(text)}\n{fence}"

"""The rules that the fast engine knows. It implements them by hand, so a game with any others must be refused."""

import hashlib
import json
import re
from functools import lru_cache

KNOWN = {
    "f8c58451fdf1245e": "ALFWorld 0.4: move X to Y",
    "003108ad6cca71bf": "earlier ALFWorld: put X in/on Y",
    "ef098ebd38e79b09": "Ratchet's sample games",
}
_TASK = re.compile(r'("task"\s*:\s*\[\s*\{\s*"rhs"\s*:\s*)("(?:[^"\\]|\\.)*")')
# Releases spell the help action in two ways: with its text inline, or in a rule of its own.
_HELP = re.compile(
    r'action help\s*\{\s*template\s*::\s*"help";\s*feedback\s*::\s*(?:"(?P<inline>[^"#{\[]*)"|"#help\.feedback#";\s*'
    r'grammar\s*::\s*"""\s*\{\s*"help\.feedback"\s*:\s*\[\s*\{\s*"rhs"\s*:\s*(?P<rule>"[^"#{\[]*")\s*\}\s*\]\s*\}\s*""")'
    r"\s*;\s*\}"
)
_HELP_ACTION = "( :action help :parameters ( ?a - agent ) :precondition ( ) :effect ( and ( checked ?a ) ) ) "


def other_spellings(action: str) -> list[str]:
    """Spell an action as each dialect does. Published trajectories also say `put X in Y` and `toggle X`."""
    if placed := re.fullmatch(r"(?:put|move) (.+? \d+) (?:in/on|in|on|to) (.+)", action):
        return [placed.expand(r"move \1 to \2"), placed.expand(r"put \1 in/on \2")]
    return [re.sub(r"^toggle ", "use ", action)]


def task_sentence(grammar: str) -> str | None:
    found = _TASK.search(grammar)
    return str(json.loads(found[2], strict=False)).removeprefix("Your task is to: ") if found else None


def help_text(grammar: str) -> str | None:
    found = _HELP.search(grammar)
    return (
        str(json.loads(found["rule"], strict=False) if found["rule"] else found["inline"]).lstrip() if found else None
    )


def dialect(domain: str, grammar: str) -> str:
    """Hash a game's rules. The task sentence, the help's text and place, comments and layout make no difference."""
    return _hash(domain, *_HELP.subn("", _TASK.sub(r"\1", grammar, count=1)))


@lru_cache(maxsize=16)
def _hash(domain: str, grammar: str, help_count: int) -> str:
    symbols = " ".join(re.findall(r"[()]|[^\s()]+", re.sub(r";.*", "", domain)))
    lines = [line.strip() for line in grammar.splitlines() if line.strip()]
    rules = (symbols.replace(_HELP_ACTION, ""), symbols.count(_HELP_ACTION), lines, help_count)
    return hashlib.sha256(repr(rules).encode()).hexdigest()[:16]

"""Gives a written action or name its proper spelling, where it is plain which one was meant."""

import re
from collections.abc import Collection, Iterable
from unicodedata import normalize

from ratchet.envs.base import Environment

_TEMPLATE = re.compile(r"([^<>]+)<[^<>]+>([^<>]*)")


def known_spelling(written: str, names: Collection[str]) -> str:
    """Return the one name that differs from `written` only in capitals, in width or by a full stop, if there is one."""
    plain = normalize("NFKC", written).strip().removesuffix(".").casefold()
    meant = {name for name in names if name.casefold() == plain}
    return meant.pop() if len(meant) == 1 and written not in names else written


class Speller:
    """Corrects the spelling of one episode's actions. An action that was ever offered is never changed."""

    def __init__(self, env: Environment) -> None:
        self._is_all_free_text = env.takes_whole_reply or bool(env.action_tags)
        self._takes_unlisted_actions = env.free_actions
        self._ever_offered: set[str] = set()

    def as_offered(self, written: str, offered: Iterable[str]) -> str:
        """Return the one offered action that `written` stands for, and otherwise `written` as it is."""
        if self._is_all_free_text:
            return written
        self._ever_offered |= (actions := set(offered))
        if written in self._ever_offered:
            return written
        plain = self._plain(written)
        meant = {action for action in actions if self._plain(action) == plain}
        meant = meant or {filled for action in actions if (filled := _filled_in(action, written))}
        return meant.pop() if len(meant) == 1 else written

    def _plain(self, action: str) -> str:
        # Where any text is an action, a capital may be part of what is said, unless it only begins the sentence.
        if self._takes_unlisted_actions:
            return action[:1].casefold() + action[1:]
        return " ".join(action.split()).removesuffix(".").casefold()


def _filled_in(template: str, written: str) -> str | None:
    """For a template such as `search[<query>]`, respell the fixed words and keep the free text as it was written."""
    if not (parts := _TEMPLATE.fullmatch(template)):
        return None
    found = re.fullmatch(rf"(?is){re.escape(parts[1])}(.+){re.escape(parts[2])}", written)
    return parts[1] + found[1] + parts[2] if found else None

"""Keeps the conversations of an endpoint until they are rated, and then puts them in an inbox to learn from."""

import threading
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field
from pydantic_core import to_json

from ratchet.envs.messages import Chat, Said
from ratchet.storage.files import read_json, write_json, write_text
from ratchet.tasks.tracking.versioning import slug

DAYS_UNRATED = 7
_SECONDS_BETWEEN_PRUNINGS = 3600


class Rating(BaseModel):
    id: str = Field(pattern=r"^chatcmpl-[0-9a-f]{32}$")
    rating: float = Field(ge=0, le=1)


class ConversationRecorder:
    def __init__(self, inbox: Path) -> None:
        # The inbox passes over a hidden folder.
        self._inbox, self._unrated, self._lock, self._pruned = inbox, inbox / ".unrated", threading.Lock(), 0.0
        self._unrated.mkdir(0o700, parents=True, exist_ok=True)
        write_text(self._unrated / ".gitignore", "*\n")
        self._prune()

    def keep(self, completion_id: str, env: str, agent: str, chat: Chat, said: Said) -> None:
        # A rating is of the last reply alone, so the earlier ones carry no loss.
        before = [one | {"weight": 0} if one["role"] == "assistant" else one for one in chat.messages]
        reply = said.as_message(sum(len(one.get("tool_calls", ())) for one in chat.messages))
        row: dict[str, Any] = {"id": completion_id, "agent": agent, "messages": [*before, reply]}
        row |= {"tools": chat.tools} if chat.tools else {}
        write_json(self._unrated / f"{completion_id}.json", {"env": env, "row": row})
        if time.time() > self._pruned + _SECONDS_BETWEEN_PRUNINGS:
            self._prune()

    def rate(self, given: Rating) -> bool:
        """Return False if no conversation with that id waits for a rating."""
        with self._lock:
            if not (file := self._unrated / f"{given.id}.json").exists():
                return False
            folder = self._inbox / slug((kept := read_json(file))["env"])
            if not (ignored := folder / ".gitignore").exists():
                write_text(ignored, ".gitignore\nrated-*.jsonl\n")
            # One unbuffered write of a whole line, so that servers which share the inbox do not mix theirs.
            with (folder / f"rated-{datetime.now(UTC):%Y-%m-%d}.jsonl").open("ab", buffering=0) as rated:
                rated.write(to_json(kept["row"] | {"rating": given.rating}) + b"\n")
            file.unlink()
            return True

    def _prune(self) -> None:
        with self._lock:
            self._pruned = time.time()
            for file in self._unrated.glob("*.json"):
                if file.stat().st_mtime < self._pruned - DAYS_UNRATED * 86400:
                    file.unlink(missing_ok=True)

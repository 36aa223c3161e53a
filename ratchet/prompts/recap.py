"""The list of earlier actions, which reminds the policy of the turns that have left its window."""

from ratchet.prompts.codec import Codec, Tokens

NO_EFFECT = "(no effect)"
MAX_ACTION_CHARACTERS = 200


class Recap:
    """Lists an episode's earlier actions. Each is encoded on its own, so the list's tokens change only at its end."""

    def __init__(self, codec: Codec, brief: bool) -> None:
        self._codec, self._brief = codec, brief
        self._entries: list[Tokens] = []

    def add(self, action: str, refused: bool) -> None:
        """Append an action. A refused one is marked, since the policy would otherwise believe that it took effect."""
        line = " ".join(action.split())
        if len(line) > MAX_ACTION_CHARACTERS:
            line = f"{line[:MAX_ACTION_CHARACTERS]}..."
        if refused:
            line = f"{line} {NO_EFFECT}"
        self._entries.append(self._codec.encode(f"{line} ." if self._brief else f" {line};"))

    def tokens(self, in_window: int, room: int) -> Tokens:
        """List all but the last `in_window` actions in at most `room` tokens, leaving out the oldest if need be."""
        entries = self._entries[: len(self._entries) - in_window]
        if not entries:
            return ()
        length = sum(map(len, entries))
        for left_out, oldest in enumerate([*entries, ()]):
            if length <= room and len(heading := self._heading(left_out)) + length <= room:
                return heading + tuple(token for entry in entries[left_out:] for token in entry)
            length -= len(oldest)
        return ()

    def _heading(self, left_out: int) -> Tokens:
        if self._brief:
            return self._codec.encode("lately" if left_out else "earlier")
        return self._codec.encode(f"\nEarlier actions{f' (the first {left_out} left out)' if left_out else ''}:")

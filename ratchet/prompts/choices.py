"""The mask of `choice` decoding. The sampler and the demonstrations both take it from here."""

from collections.abc import Iterable

from ratchet.prompts.codec import Tokens


class ChoiceMask:
    """Follows a reply token by token, and knows which tokens can still lead to one of the choices."""

    def __init__(self, choices: Iterable[Tokens]) -> None:
        self._open = list(choices)
        self._depth = 0

    def allowed(self) -> Tokens:
        return tuple(sorted({choice[self._depth] for choice in self._open}))

    def take(self, token: int) -> None:
        self._open = [choice for choice in self._open if choice[self._depth] == token]
        self._depth += 1


def masks_along(choices: Iterable[Tokens], reply: Tokens) -> tuple[Tokens, ...]:
    mask, masks = ChoiceMask(choices), []
    for token in reply:
        masks.append(mask.allowed())
        mask.take(token)
    return tuple(masks)

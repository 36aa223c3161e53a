"""The pocket model's forward pass for the learner, over packed rows on a CPU."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from ratchet.models.layouts import Packed
from ratchet.models.learning.two_threads import in_two_threads
from ratchet.models.packed_attention import PackedAttention
from ratchet.models.pocket_weights import Norm, pocket_layers, rotations, turned
from ratchet.models.policy import Policy
from ratchet.training.samples import Row

# With fewer tokens, the two threads would mostly wait for each other's Python.
_LEAST_SHARED_TOKENS = 512


class PocketLearningPass:
    def __init__(self, policy: Policy) -> None:
        self._policy, self._rotations = policy, rotations(policy)

    def can_run(self) -> bool:
        """This pass reads the layers' weights without calling them, which would go unseen by ZeRO and by steering."""
        is_hooked = any(one._forward_hooks or one._forward_pre_hooks for one in self._policy.model.model.modules())
        return not (is_hooked or torch.distributed.is_initialized())

    def __call__(self, rows: Sequence[Row]) -> Tensor:
        """Return the last hidden state before each target. Where torch has one thread, two take half the rows each."""
        ends = np.cumsum([max(row.positions) for row in rows])
        if self._policy.settings.threads != 1 or len(rows) < 2 or ends[-1] < _LEAST_SHARED_TOKENS:
            return self._hidden(rows)
        middle = int(abs(ends[:-1] - ends[-1] / 2).argmin()) + 1
        weights = [weight for weight in self._policy.model.model.parameters() if weight.requires_grad]
        return in_two_threads(partial(self._hidden, rows[:middle]), partial(self._hidden, rows[middle:]), weights)

    def _hidden(self, rows: Sequence[Row]) -> Tensor:
        laid_out = Packed().lay_out(rows, self._policy.device)
        arguments, sources = laid_out.arguments, laid_out.sources
        body, layers = self._policy.model.model, pocket_layers(self._policy)
        positions, feed = arguments["position_ids"][0], arguments["feed"]
        distinct, which = arguments["input_ids"][0].unique(return_inverse=True)
        wanted, order = sources.unique(return_inverse=True)
        embedded, turns = body.embed_tokens(distinct), self._rotations[positions]
        states = embedded.index_select(0, which)
        for number, layer in enumerate(layers):
            places = wanted if layer is layers[-1] else torch.arange(len(positions))
            if number:
                normed = layer.norm(states)
                queries = layer.queries(normed.index_select(0, places))
                keys, values = layer.keys(normed), layer.values(normed)
            else:
                normed = layer.norm(embedded)
                queries = layer.queries(normed).index_select(0, which[places])
                keys, values = layer.keys(normed).index_select(0, which), layer.values(normed).index_select(0, which)
            attended = _attend(feed, places, positions, turned(queries, turns[places]), turned(keys, turns), values)
            states = layer.finish(states.index_select(0, places) if layer is layers[-1] else states, attended)
        norm = Norm.of(body.norm)
        return (norm(states) * norm.factor).index_select(0, order)


def _attend(
    rows: PackedAttention, places: Tensor, positions: Tensor, queries: Tensor, keys: Tensor, values: Tensor
) -> Tensor:
    """The queries are those of the tokens at `places`, which rise."""
    ends = torch.searchsorted(places, torch.tensor([0, *rows.query_counts]).cumsum(0))
    counts, steps = ends.diff().tolist(), torch.arange(max(rows.key_counts))
    keys, values = (part.index_select(0, rows.key_places)[None] for part in (keys, values))
    parts = zip(
        positions[places, None].split(counts),
        queries[None].split(counts, 1),
        keys.split(rows.key_counts, 1),
        values.split(rows.key_counts, 1),
        strict=True,
    )
    attended = [
        scaled_dot_product_attention(
            query.transpose(1, 2), key.transpose(1, 2), value.transpose(1, 2), steps[: key.shape[1]] <= at, scale=1
        ).transpose(1, 2)
        for at, query, key, value in parts
        if len(at)
    ]
    return torch.cat(attended, 1).flatten(0, 1)

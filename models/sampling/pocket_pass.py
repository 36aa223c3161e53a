"""The pocket model's forward pass for sampling on a CPU, with its KV cache.

At this size a pass costs as much in calls and copies as in arithmetic. So attention is two weighted sums of rows of the
cache, which `embedding_bag` takes in place, for any slots and with no padding.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, linear, scaled_dot_product_attention

from ratchet.models.layouts import Indices
from ratchet.models.pocket_weights import Norm, pocket_layers, rotations, turned
from ratchet.models.policy import Policy
from ratchet.models.sampling.growths import Growth, fed_tokens, loans_of, room_for, spread

# From this many pairs of a query and a key in one slot, a call of the fused kernel for that slot alone is faster.
_MANY_PAIRS = 8192
# Keys are kept in pages of this many positions, so that a pass reads no more of them than its longest sequence needs.
_PAGE = 32


class PocketCache:
    """Keys are (layer, slot, head, page, width, position in the page), and values (layer, slot, head, position, width).

    It serves one rollout after another, since touching new memory is slow. Its size changes no result.
    """

    def __init__(self, policy: Policy) -> None:
        config = policy.config
        layers, heads, width = config.num_hidden_layers, config.num_attention_heads, config.head_dim
        self.keys = np.zeros((layers, 0, heads, 0, width, _PAGE), np.float32)
        self.values = np.zeros((layers, 0, heads, 0, width), np.float32)

    def clear(self) -> None:
        """What is masked has the weight 0, which would not hide a NaN that damaged weights had left."""
        self.keys.fill(0)
        self.values.fill(0)

    def reserve(self, slots: int, length: int) -> None:
        layers, held_slots, heads, held_pages, width, _ = self.keys.shape
        if slots > held_slots or _pages(length) > held_pages:
            pages = held_pages if _pages(length) <= held_pages else _pages(room_for(length))
            # Unlike numpy, torch aligns every allocation alike, and a matrix product's rounding can depend on that.
            keys = torch.zeros(layers, max(slots, held_slots), heads, pages, width, _PAGE).numpy()
            values = torch.zeros(*keys.shape[:3], pages * _PAGE, width).numpy()
            keys[:, :held_slots, :, :held_pages] = self.keys
            values[:, :held_slots, :, : held_pages * _PAGE] = self.values
            self.keys, self.values = keys, values

    def remember(self, layer: int, slots: Indices, positions: Indices, keys: np.ndarray, values: np.ndarray) -> None:
        self.keys[layer][slots, :, positions // _PAGE, :, positions % _PAGE] = keys
        self.values[layer][slots, :, positions] = values

    def lend(self, layer: int, lenders: Indices, borrowers: Indices, positions: Indices) -> None:
        keys = self.keys[layer][lenders, :, positions // _PAGE, :, positions % _PAGE]
        self.remember(layer, borrowers, positions, keys, self.values[layer][lenders, :, positions])


def _pages(length: int) -> int:
    return -(-length // _PAGE)


class _Attention:
    """Attention over the cache, for the last `counts` tokens of each slot."""

    def __init__(self, cache: PocketCache, slots: Indices, lengths: Indices, counts: Indices) -> None:
        self._cache, (_, _, heads, pages, width, _) = cache, cache.keys.shape
        is_alone = counts * lengths >= _MANY_PAIRS
        self._alone = np.column_stack([slots, lengths, counts, counts.cumsum()])[is_alone].tolist()
        owners, offsets = spread(counts)
        self._summed = np.flatnonzero(~is_alone[owners])
        owners, offsets = owners[self._summed], offsets[self._summed]
        positions = (lengths - counts)[owners] + offsets
        places = np.arange(positions.max(initial=0) + 1, dtype=np.int32)
        lines = (slots[owners, None] * heads + np.arange(heads)).astype(np.int32).reshape(-1, 1)
        key_rows = lines * (pages * width) + np.arange(_pages(len(places)) * width, dtype=np.int32)
        self._key_rows = torch.from_numpy(key_rows).view(-1, width)
        self._value_rows = torch.from_numpy(lines * (pages * _PAGE) + places)
        self._mask = _hiding(places > positions[:, None])[:, None]

    def __call__(self, layer: int, queries: Tensor) -> Tensor:
        keys, values = torch.from_numpy(self._cache.keys[layer]), torch.from_numpy(self._cache.values[layer])
        if not self._alone:
            return self._by_sums(queries, keys, values)
        result = torch.empty_like(queries)
        if len(self._summed):
            result[self._summed] = self._by_sums(queries[self._summed], keys, values)
        for slot, length, count, end in self._alone:
            result[end - count : end] = scaled_dot_product_attention(
                queries[None, end - count : end].transpose(1, 2),
                keys[None, slot, :, : _pages(length)].mT.contiguous().flatten(2, 3)[:, :, :length],
                values[None, slot, :, :length],
                _hiding(np.arange(length) > np.arange(length - count, length)[:, None]) if count < length else None,
                is_causal=count == length,
                scale=1,
            )[0].transpose(0, 1)
        return result

    def _by_sums(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        length = self._mask.shape[2]
        for_each_page = queries[:, :, None].expand(-1, -1, _pages(length), -1).flatten(0, 2)
        scores = embedding_bag(self._key_rows, keys.flatten(0, 3), mode="sum", per_sample_weights=for_each_page)
        scores = scores.view(*queries.shape[:2], -1)[:, :, :length] + self._mask
        shares = scores.softmax(-1).flatten(0, 1)
        attended = embedding_bag(self._value_rows, values.flatten(0, 2), mode="sum", per_sample_weights=shares)
        return attended.view_as(queries)


def _hiding(is_hidden: np.ndarray) -> Tensor:
    return torch.from_numpy(np.where(is_hidden, np.float32("-inf"), np.float32(0)))


class PocketPass:
    """Runs the pocket model with the weights as they were when this object was made, for as long as `is_current`."""

    @torch.no_grad()
    def __init__(self, policy: Policy) -> None:
        model, self._rotations = policy.model, rotations(policy)
        self._weights = [(weight, weight.clone()) for weight in model.parameters()]
        self._layers, self._norm = pocket_layers(policy), Norm.of(model.model.norm)
        self._embeddings, self._head = model.model.embed_tokens, model.lm_head.weight * self._norm.factor
        first = self._layers[0]
        normed = first.norm(self._embeddings.weight)
        self._first_projections = torch.stack([first.queries(normed), first.keys(normed), first.values(normed)], 1)

    def is_current(self) -> bool:
        return all(np.array_equal(now.detach().numpy(), then.numpy()) for now, then in self._weights)

    @torch.no_grad()
    def __call__(self, cache: PocketCache, growths: Sequence[Growth], only: Sequence[int] = ()) -> Tensor:
        """Return the logits after each slot's last token. With `only`, they are those of these tokens alone."""
        slots, starts, lengths = np.array([(growth.slot, growth.start, len(growth.tokens)) for growth in growths]).T
        cache.reserve(slots.max() + 1, lengths.max())
        counts, tokens, loans = lengths - starts, torch.from_numpy(fed_tokens(growths)), loans_of(growths)
        owners, offsets = spread(counts)
        fed_slots, positions = slots[owners], starts[owners] + offsets
        states, turns = self._embeddings(tokens), self._rotations[torch.from_numpy(positions)]
        attention = _Attention(cache, slots, lengths, counts)
        for number, layer in enumerate(self._layers):
            if number:
                normed = layer.norm(states)
                keys, values = layer.keys(normed), layer.values(normed)
            else:
                queries, keys, values = self._first_projections.index_select(0, tokens).unbind(1)
            cache.remember(number, fed_slots, positions, turned(keys, turns).numpy(), values.numpy())
            if loans is not None:
                cache.lend(number, *loans)
            if layer is self._layers[-1] and len(slots) < len(tokens):
                lasts = torch.from_numpy(counts.cumsum() - 1)
                states, turns = states.index_select(0, lasts), turns.index_select(0, lasts)
                attention = _Attention(cache, slots, lengths, np.ones_like(counts))
                queries = layer.queries(layer.norm(states))
            elif number:
                queries = layer.queries(normed)
            states = layer.finish(states, attention(number, turned(queries, turns)))
        head = self._head.index_select(0, torch.from_numpy(np.array(only))) if only else self._head
        return linear(self._norm(states), head)

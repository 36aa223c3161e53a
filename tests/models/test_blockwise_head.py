import pytest
import torch

from ratchet.models.distribution import entropy
from ratchet.models.learning import blockwise_head
from ratchet.models.learning.blockwise_head import read_blockwise


@pytest.mark.parametrize("with_entropy", [False, True])
@pytest.mark.parametrize("tempered", [False, True])
@pytest.mark.parametrize("offset", [None, 1000])
def test_blocks_give_the_values_and_gradients_of_whole_logits(monkeypatch, with_entropy, tempered, offset):
    monkeypatch.setattr(blockwise_head, "_CPU_LOGITS", 1)
    torch.manual_seed(0)
    hidden, weight = torch.randn(5, 8, requires_grad=True), torch.randn(300, 8, requires_grad=True)
    bias = None if offset is None else (offset + torch.randn(300)).requires_grad_()
    tokens, upstream = torch.tensor([0, 127, 128, 299, 127]), torch.randn(2, 5)
    temperatures = torch.tensor([0.5, 1, 2, 1, 0.7]) if tempered else None

    logits = hidden.double() @ weight.double().T + (0 if bias is None else bias)
    whole = (logits / temperatures[:, None] if tempered else logits).log_softmax(-1)
    expected = torch.stack([whole[range(5), tokens], entropy(whole) * with_entropy]).float()
    found = torch.stack(read_blockwise(hidden, weight, bias, tokens, temperatures, with_entropy))

    leaves, close = [hidden, weight] + [bias] * bool(offset), {"atol": 2e-3 if offset else 1e-5, "rtol": 1e-5}
    torch.testing.assert_close(found, expected, **close)
    torch.testing.assert_close(*(torch.autograd.grad(one, leaves, upstream) for one in (found, expected)), **close)

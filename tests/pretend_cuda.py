"""A pretend GPU, on which the code for CUDA runs on a CPU.

Its tensors are the CPU's, with a mark on their storage. They report `cuda:0`, and refuse to be mixed with unmarked
ones as CUDA does. A graph replays the calls that it recorded, so whatever Python worked out during a capture stays as
it was. This shows mistakes in the use of CUDA, and nothing about its kernels.
"""

import warnings
from collections import Counter
from contextlib import ExitStack, contextmanager, nullcontext
from itertools import pairwise
from types import SimpleNamespace
from unittest import mock

import torch
import torch.utils.checkpoint
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

GPU, HOST = torch.device("cuda", 0), torch.device("cpu")
CROSS_DEVICES = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "_foreach_copy_"}
READS = {"item", "tolist", "nonzero", "__bool__", "__int__", "__float__", "__index__"}
UPLOADS = {"tensor", "as_tensor", "new_tensor"}
PROPERTIES = {Tensor.device: GPU, Tensor.is_cuda: True, Tensor.is_cpu: False}
ParsedTo, Generator = torch._C._nn._parse_to, torch.Generator


def tensors_in(*values):
    return [leaf for leaf in tree_leaves(values) if type(leaf) in (Tensor, torch.nn.Parameter)]


def is_marked(tensor):
    return hasattr(tensor.untyped_storage(), "is_on_the_gpu")


def marked(values):
    for tensor in tensors_in(values):
        tensor.untyped_storage().is_on_the_gpu = True
    return values


class DeviceGenerator(Generator):
    def __new__(cls, device=HOST):
        return super().__new__(cls) if torch.device(device).type == "cuda" else Generator()

    def __init__(self, device):
        pass


def flash_kernel(query, key, value, query_starts, key_starts, most_queries, most_keys, **options):
    """What the operator's documentation says that it computes, with the checks that its source makes."""
    counts = options["seqused_k"]
    assert {one.dtype for one in (query, key, value)} == {torch.bfloat16}
    assert all(one.stride(-1) == 1 for one in (query, key, value))
    assert all(one.dtype == torch.int32 and one.is_contiguous() for one in tensors_in(query_starts, key_starts, counts))
    assert key_starts.diff().min() >= 0 and key_starts[-1] <= len(key) and options["is_causal"]
    lengths, parts = key_starts.diff() if counts is None else counts, []
    for (first, end), start, length in zip(pairwise(query_starts), key_starts[:-1], lengths.tolist(), strict=True):
        own = query[first:end], key[start : start + length], value[start : start + length]
        assert len(own[0]) <= most_queries and length <= most_keys
        behind = torch.arange(length - len(own[0]), length)[:, None] - torch.arange(length)
        reach = length if options["window_size_left"] is None else options["window_size_left"]
        heads_first, visible = [one.transpose(0, 1).float() for one in own], (behind >= 0) & (behind <= reach)
        attended = scaled_dot_product_attention(*heads_first, visible, scale=options["scale"], enable_gqa=True)
        parts.append(attended.transpose(0, 1))
    return (torch.cat(parts).bfloat16(),)


class Graph:
    def __init__(self):
        self.calls = []

    def replay(self):
        with torch._C.DisableTorchFunction():
            for function, arguments, keywords, is_cast, result in self.calls:
                with torch.autocast("cpu", enabled=is_cast):
                    fresh = function(*arguments, **keywords)
                for old, new in zip(tensors_in(result), tensors_in(fresh), strict=True):
                    if old.data_ptr() != new.data_ptr():
                        old.copy_(new)


class PretendGpu(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.calls = Counter()
        """How often each function was called on the GPU's tensors. Waits for the GPU count as `wait`."""
        self.capturing, self.sync_debug_mode = None, "default"

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        name, keywords = getattr(function, "__name__", ""), dict(keywords or {})
        if name == "__get__" and function.__self__ in PROPERTIES and is_marked(arguments[0]):
            return PROPERTIES[function.__self__]
        if function in (torch.device, ParsedTo):
            return function(*arguments, **keywords)
        if name in ("backward", "grad") and function.__module__ in ("torch.autograd", "torch._tensor"):
            return self._backward(function, arguments, keywords)
        if name == "register_hook" and is_marked(arguments[0]):
            return function(arguments[0], lambda gradient: arguments[1](marked(gradient)))
        if name in ("to", "cpu", "cuda") and not arguments[0].is_meta:
            function, arguments, keywords, on_gpu = self._move(name, arguments, keywords)
        else:
            on_gpu = self._placed(name, arguments, keywords)
            function = {"_flash_attention_forward": flash_kernel}.get(name, function)
        result = function(*arguments, **keywords)
        if not on_gpu or name in CROSS_DEVICES:
            return result
        if name == "as_tensor":
            result = result.clone()
        self.calls[name] += 1
        if self.capturing and (tensors_in(result) or name == "__setitem__"):
            self.capturing.calls.append((function, arguments, keywords, torch.is_autocast_enabled("cpu"), result))
        return marked(result)

    def _backward(self, function, arguments, keywords):
        """Layers that are computed again in the backward pass must find themselves on the GPU again."""
        with self:
            return marked(torch.overrides.redispatch_function(function, (), arguments, keywords))

    def _move(self, name, arguments, keywords):
        source, others, copy = arguments[0], tensors_in(arguments[1:]), keywords.pop("copy", False)
        device, dtype = ParsedTo(*arguments[1:], **keywords)[:2] if name == "to" else (torch.device(name), None)
        on_gpu = is_marked(others[0]) if others else device.type == "cuda" if device else is_marked(source)
        if crosses := on_gpu != is_marked(source):
            self._wait()
        return Tensor.to, (source, dtype or source.dtype), {"copy": copy or crosses}, on_gpu

    def _placed(self, name, arguments, keywords):
        """Whether the call's result is on the GPU. It raises what CUDA would."""
        given = tensors_in(arguments, keywords)
        on_gpu = any(map(is_marked, given))
        if (device := keywords.get("device")) is not None and torch.device(device).type != "meta":
            on_gpu, keywords["device"] = torch.device(device).type == "cuda", HOST
        elif on_gpu and name not in CROSS_DEVICES:
            # Indices and single numbers may come from the host.
            operands = tensors_in(arguments[:1], arguments[2:]) if name.endswith("etitem__") else given
            if name in ("numpy", "__array__") or any(one.dim() and not is_marked(one) for one in operands):
                raise RuntimeError(f"Expected all tensors to be on the same device in {name}, but found cuda:0 and cpu")
        if keywords.get("generator") is not None and on_gpu != isinstance(keywords["generator"], DeviceGenerator):
            raise RuntimeError(f"The generator of {name} is not on the same device as its cuda or cpu tensor")
        if on_gpu and name in READS | UPLOADS:
            self._wait()
        return on_gpu

    def _wait(self):
        self.calls["wait"] += 1
        if self.capturing:
            raise RuntimeError("CUDA error: operation not permitted when stream is capturing")
        if self.sync_debug_mode == "warn":
            warnings.warn("called a synchronizing CUDA operation", stacklevel=2)

    @contextmanager
    def capture(self, graph, **options):
        self.capturing = graph
        try:
            yield
        finally:
            self.capturing = None
            self.calls["capture"] += 1


def _stream(device):
    return SimpleNamespace(device=device, wait_stream=lambda other: None)


def _with_the_cpus_autocast(function):
    def call(*arguments, **keywords):
        renamed = {"device_type": "cpu"} if keywords.get("device_type") == "cuda" else {}
        return function(*("cpu" if one == "cuda" else one for one in arguments), **keywords | renamed)

    return call


@contextmanager
def pretend_gpu(capability=(9, 0)):
    gpu = PretendGpu()
    cuda = {
        "device_count": lambda: 1,
        "is_bf16_supported": lambda **_: capability >= (8, 0),
        "get_device_capability": lambda device: capability,
        "set_sync_debug_mode": lambda mode: setattr(gpu, "sync_debug_mode", mode),
        "Stream": _stream,
        "current_stream": _stream,
        "stream": lambda stream: nullcontext(),
        "CUDAGraph": Graph,
        "graph": gpu.capture,
    }
    with ExitStack() as stack:
        stack.enter_context(mock.patch.multiple(torch.cuda, **cuda))
        stream = SimpleNamespace(is_capturing=lambda: bool(gpu.capturing))
        stack.enter_context(mock.patch("torch.accelerator.current_stream", lambda *_: stream))
        stack.enter_context(mock.patch("ratchet.models.devices._has_visible_nvidia_gpu", lambda: False))
        stack.enter_context(mock.patch("torch.Generator", DeviceGenerator))
        stack.enter_context(mock.patch("ratchet.models.flash.can_use_flash_attention", lambda parameters: True))
        # What an operator saves for its backward pass has no mark yet when it is first saved.
        checks = torch.utils.checkpoint._allowed_determinism_checks_to_fns
        stack.enter_context(mock.patch.dict(checks, default=lambda tensor: {"shape": tensor.shape}))
        for owner, name in [
            (torch.autocast, "__init__"),
            (torch, "is_autocast_enabled"),
            (torch, "get_autocast_dtype"),
        ]:
            stack.enter_context(mock.patch.object(owner, name, _with_the_cpus_autocast(getattr(owner, name))))
        yield stack.enter_context(gpu)

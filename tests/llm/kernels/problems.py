"""Random problems for each operation: its arguments on the device, and the right answer."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from kbuild import packing
from tests.llm.kernels import reference
from tests.llm.kernels.caches import KEY_SCALE, VALUE_SCALE, random_cache
from tests.llm.kernels.layers import random_layer

PER_HEAD = ("sinks", "alibi_slopes")


@dataclass
class Problem:
    operation: Callable
    arguments: dict  # by the operation's own names
    expected: np.ndarray
    held: list = field(default_factory=list)  # what the arguments point to

    def __getitem__(self, name):
        return self.arguments[name]

    def launch(self, **changes):
        self.operation(**self.arguments | changes)

    def compare(self):
        reference.assert_close(self["out"].numpy(), self.expected)
        if "workspace" in self.arguments:
            assert not self["workspace"].numpy().any(), "a lock is still held"

    def check(self, **changes):
        self.launch(**changes)
        self.compare()


class Problems:
    """Every buffer has exactly the size that the operation asks for, and outputs start as NaN."""

    def __init__(self, kernels, device, seed=0):
        self.kernels, self.device = kernels, device
        self.rng = np.random.default_rng(seed)

    def _normal(self, shape, dtype):
        return self.rng.normal(size=shape).astype(dtype)

    def _buffers(self, sizes):
        workspace = self.device.zeros(sizes.workspace, np.int32)
        return {"workspace": workspace, "scratch": self.device.empty(sizes.scratch, np.float32)}

    def _product(self, operation, a, weight, expected, **arguments):
        out = self.device.empty(expected.shape, a.dtype)
        tensors = {"a": self.device.array(a), "weight": weight, "out": out}
        return Problem(operation, tensors | arguments, expected)

    def linear(self, format, m, k, n, **options):
        layer = random_layer(self.rng, format, k, n, **options)
        return self.linear_of(layer, self._normal((m, k), format.dtype))

    def linear_of(self, layer, a):
        weight = layer.packed.to(self.device.array)
        buffers = self._buffers(self.kernels.linear_sizes(weight, len(a)))
        expected = reference.product(a, layer)
        return self._product(self.kernels.linear, a, weight, expected, **buffers)

    def classic(self, format, m, k, n, *, columns=slice(0, None)):
        layer, a = random_layer(self.rng, format, k, n), self._normal((m, k), format.dtype)
        weight = layer.packed.to(self.device.array)
        return self._product(
            *(self.kernels.classic_linear, a, weight, reference.product(a, layer)[:, columns]),
            workspace=self._buffers(self.kernels.classic_sizes(weight))["workspace"],
            first_column=columns.start,
        )

    def grouped(self, format, counts, k, n, *, active=None, columns=slice(0, None)):
        """The experts' rows lie in reverse order, each expert's followed by one that is unused."""
        layers = [random_layer(self.rng, format, k, n) for _ in counts]
        spans = np.maximum(counts, 0) + 1
        offsets = spans.sum() - spans.cumsum()
        choices = np.full((spans.sum(), 1), -1)
        for expert in range(len(counts)) if active is None else active:
            choices[offsets[expert] :][: spans[expert] - 1] = expert
        a, put = self._normal((len(choices), k), format.dtype), self.device.array
        weight = packing.stack(layer.packed for layer in layers).to(put)
        expected = reference.mixture(a, layers, choices)[:, columns]
        return self._product(
            *(self.kernels.grouped_linear, a, weight, expected),
            workspace=self._buffers(self.kernels.grouped_sizes(weight))["workspace"],
            row_offsets=put(offsets, np.int32),
            row_counts=put(counts, np.int32),
            max_rows=max(-(-max(counts) // 16), 1) * 16,
            active_experts=None if active is None else put(active, np.int32),
            first_column=columns.start,
        )

    def choices(self, tokens, top_k, experts):
        return self.rng.random((tokens, experts)).argsort(axis=1)[:, :top_k]

    def experts(self, format, choices, k, n, *, block=16, weighted=True, bias=False):
        """There is one more expert than any token chooses."""
        choices, put = np.array(choices), self.device.array
        count, bias = choices.max() + 2, bias or format.weight == "mxfp4"
        layers = [random_layer(self.rng, format, k, n, bias=bias) for _ in range(count)]
        a = self._normal((len(choices), k), format.dtype)
        router = self.rng.uniform(0.1, 1, choices.shape).astype(np.float32) if weighted else None
        weight = packing.stack(layer.packed for layer in layers).to(put)
        routing = packing.route(choices, count, block).to(put)
        return self._product(
            *(self.kernels.experts, a, weight, reference.mixture(a, layers, choices, router)),
            routing=routing,
            topk_weights=put(router) if weighted else None,
            **self._buffers(self.kernels.experts_sizes(weight, routing)),
        )

    def attention(self, format, lengths, heads=4, kv_heads=2, *, addressed=False, **options):
        window, put = options.get("window"), self.device.array
        cache = random_cache(self.rng, format, lengths, kv_heads, window)
        query = self._normal((len(lengths), heads, format.head_size), format.dtype)
        scale = options.get("scale", format.head_size**-0.5)
        per_head = {name: np.float32(options[name]) for name in PER_HEAD if name in options}
        softmax = {"scale": scale, "window": window, "softcap": options.get("softcap"), **per_head}
        sequences = zip(query, cache.keys, cache.values, strict=True)
        expected = np.array([reference.attention(*sequence, **softmax) for sequence in sequences])
        arguments = {
            "query": put(query),
            "seq_lens": put(lengths, np.int32),
            "out": self.device.empty(query.shape, query.dtype),
            "max_seq_len": max(lengths),
            **options,
            **{name: put(values) for name, values in per_head.items()},
        }
        longest = arguments["max_seq_len"]
        sizes = self.kernels.attention_sizes(arguments["query"], longest, window=window)
        arguments["scratch"] = self._buffers(sizes)["scratch"]
        if format.kv == "fp8":
            arguments["k_scale"] = put([KEY_SCALE], np.float32)
            arguments["v_scale"] = put([VALUE_SCALE], np.float32)
        if addressed:
            return self._addressed(cache, arguments | {"kv_heads": kv_heads}, expected)
        arguments["key_cache"] = put(cache.key_blocks)
        arguments["value_cache"] = put(cache.value_blocks)
        arguments["block_tables"] = put(cache.tables)
        return Problem(self.kernels.attention, arguments, expected)

    def _addressed(self, cache, arguments, expected):
        """Each block is an allocation of its own."""
        pairs = zip(cache.key_blocks, cache.value_blocks, strict=True)
        blocks = [self.device.array([keys.ravel(), values.ravel()]) for keys, values in pairs]
        addresses = np.array([block.pointer for block in blocks] + [0], np.uint64)
        arguments["block_addresses"] = self.device.array(addresses.take(cache.tables, mode="clip"))
        return Problem(self.kernels.attention_addressed, arguments, expected, blocks)

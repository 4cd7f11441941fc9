"""Decoding steps for a batch, from a checkpoint's folder: what an engine builds on the bundle.

The host computes only what docs/decoder.md leaves to the engine: the embedding, and the products
that are not quantised.
"""

import dataclasses

import numpy as np

import kbuild
from kbuild import packing
from tests.llm.kernels.caches import BLOCK


class Engine:
    """For Gemma-2, gpt-oss and Qwen3-MoE. Each sequence has one block of the cache."""

    def __init__(self, kernels, device, folder, config, dtype, cos_sin, rows):
        self.kernels, self.device, self.config, self.rows = kernels, device, config, rows
        self.dtype, self.stream, self.arrays = np.dtype(dtype), None, {}
        self.is_gemma = config.model_type == "gemma2"
        *self.layers, self.rest = kbuild.load_layers(
            folder, put=device.array, kernels=kernels, progress=False
        )
        self.cos_sin = device.array(cos_sin, np.float32)
        self.tables = device.array(np.arange(rows)[::-1, None], np.int32)
        self.positions, self.slots, self.lengths = (device.zeros(rows, np.int32) for _ in range(3))
        self.embedded = device.zeros((rows, config.hidden_size), dtype)
        self.residual = device.zeros((rows, config.hidden_size), dtype)

    def feed(self, tokens, position):
        """Rewrite a step's inputs in place."""
        factor = self.config.hidden_size**0.5 if self.is_gemma else 1
        self.embedded.assign(self.rest.tensors["model.embed_tokens.weight"][tokens] * factor)
        self.residual.assign(0)
        self.positions.assign(position)
        self.lengths.assign(position + 1)
        self.slots.assign(self.tables.numpy()[:, 0] * BLOCK + position)

    def launch(self, stream=None):
        self.stream, x = stream, self.embedded
        for layer in self.layers:
            x = self._attention(layer, self._add_norm(layer, "input_layernorm", x))
            if self.is_gemma:
                x = self._norm(layer, "post_attention_layernorm", x)
                x = self._dense(layer, self._add_norm(layer, "pre_feedforward_layernorm", x))
                x = self._norm(layer, "post_feedforward_layernorm", x)
            else:
                x = self._mixture(layer, self._add_norm(layer, "post_attention_layernorm", x))
        self.hidden = self._add_norm(self.rest, "model.norm", x)

    def logits(self):
        tensors = self.rest.tensors
        head = tensors.get("lm_head.weight", tensors["model.embed_tokens.weight"])
        logits = self.hidden.numpy().astype(float) @ head.astype(float).T
        cap = getattr(self.config, "final_logit_softcapping", None)
        return cap * np.tanh(logits / cap) if cap else logits

    def features(self, layer):
        config, sinks = self.config, "self_attn.sinks"
        slides = (
            getattr(config, "layer_types", None) and "sliding" in config.layer_types[layer.index]
        )
        return {
            "scale": getattr(config, "query_pre_attn_scalar", config.head_dim) ** -0.5,
            "window": config.sliding_window if slides else None,
            "softcap": getattr(config, "attn_logit_softcapping", None),
            "sinks": self._stored(layer, sinks, np.float32) if sinks in layer.tensors else None,
        }

    def _attention(self, layer, x):
        size, kv_heads = self.config.head_dim, self.config.num_key_value_heads
        q, k, v = (
            self._linear(layer, f"self_attn.{name}_proj", x).reshape(self.rows, -1, size)
            for name in "qkv"
        )
        if "self_attn.q_norm.weight" in layer.tensors:
            q = self._norm(layer, "self_attn.q_norm", q, "ferrum_head_rms_norm")
            k = self._norm(layer, "self_attn.k_norm", k, "ferrum_head_rms_norm")
        keys = self._empty(layer, "keys", (self.rows, kv_heads, size // 8, BLOCK, 8))
        values = self._empty(layer, "values", (self.rows, kv_heads, size, BLOCK))
        self._call("ferrum_rotary", q, k, self.positions, self.cos_sin)
        self._call("ferrum_write_cache", k, v, self.slots, keys, values)
        out = self._empty(layer, "attended", q.shape)
        arguments = q, keys, values, self.tables, self.lengths, out, None
        options = self.features(layer) | {"max_seq_len": BLOCK, "stream": self.stream}
        self.kernels.attention(*arguments, **options)
        return self._linear(layer, "self_attn.o_proj", out.reshape(self.rows, -1))

    def _dense(self, layer, x):
        gate, up = (self._linear(layer, f"mlp.{name}_proj", x) for name in ("gate", "up"))
        out = self._empty(layer, "gated", gate.shape)
        self._call("ferrum_gated_gelu_tanh", gate, up, out)
        return self._linear(layer, "mlp.down_proj", out)

    def _mixture(self, layer, x):
        is_oss, top_k = self.config.model_type == "gpt_oss", self.config.num_experts_per_tok
        logits = self._linear(layer, "mlp.router" if is_oss else "mlp.gate", x)
        experts, empty = logits.shape[1], self.device.empty
        shares, ids = (empty((self.rows, top_k), dtype) for dtype in (np.float32, np.int32))
        self._call("ferrum_top_k_softmax", logits, shares, ids, empty(logits.shape, np.float32))
        routing = packing.route(np.zeros(ids.shape, int), experts).to(self.device.array)
        counts = empty(experts + 1, np.int32)
        self._call("ferrum_align_experts", ids, experts, *routing.flattened()[:4], counts)

        both = self._experts(layer.weights["mlp.experts.gate_up_proj"], x, routing)
        width = both.shape[1] // 2
        gated = empty((both.shape[0], width), self.dtype)
        activation = "ferrum_clamped_swiglu" if is_oss else "ferrum_gated_silu"
        limit = {"limit": self.config.swiglu_limit} if is_oss else {}
        self._call(activation, both[:, :width], both[:, width:], gated, **limit)
        routing, shares = dataclasses.replace(routing, top_k=1), shares.reshape(-1, 1)
        each = self._experts(layer.weights["mlp.experts.down_proj"], gated, routing, shares)
        return self._call("ferrum_sum_experts", each, empty(x.shape, self.dtype), top_k)

    def _experts(self, weight, x, routing, shares=None):
        out = self.device.empty((x.shape[0] * routing.top_k, weight.n), self.dtype)
        buffers = self.kernels.experts_sizes(weight, routing).allocate(self.device.array)
        return self.kernels.experts(x, weight, routing, out, *buffers, topk_weights=shares)

    def _linear(self, layer, name, x):
        if name not in layer.weights:
            matrix, bias = layer.tensors[f"{name}.weight"], layer.tensors.get(f"{name}.bias", 0)
            return self.device.array(x.numpy().astype(float) @ matrix.T + bias, self.dtype)
        weight = layer.weights[name]
        sizes = self.kernels.linear_sizes(weight, self.rows)
        buffers = self._once(layer, f"{name}.buffers", lambda: sizes.allocate(self.device.array))
        out = self._empty(layer, name, (self.rows, weight.n))
        return self.kernels.linear(x, weight, out, *buffers, stream=self.stream)

    def _add_norm(self, layer, name, x):
        return self._norm(layer, name, x, "ferrum_add_rms_norm", self.residual)

    def _norm(self, layer, name, x, call="ferrum_rms_norm", *residual):
        weight, out = self._stored(layer, f"{name}.weight"), self._empty(layer, name, x.shape)
        self._call(call, x, *residual, weight, out, self.config.rms_norm_eps, int(self.is_gemma))
        return out

    def _call(self, name, *arguments, **named):
        return getattr(self.kernels.calls, name)(*arguments, **named, stream=self.stream)

    def _stored(self, layer, name, dtype=None):
        return self._once(layer, name, lambda: self.device.array(layer.tensors[name], dtype))

    def _empty(self, layer, name, shape):
        return self._once(layer, name, lambda: self.device.empty(shape, self.dtype))

    def _once(self, layer, name, make):
        """So that the steps after the first allocate nothing, and can be captured."""
        if (layer.index, name) not in self.arrays:
            self.arrays[layer.index, name] = make()
        return self.arrays[layer.index, name]

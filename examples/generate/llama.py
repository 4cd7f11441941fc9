"""A Llama decoder for one sequence. Only the embedding and `lm_head` are computed on the host."""

import json
from pathlib import Path

import numpy as np
from ml_dtypes import bfloat16

import kbuild

BLOCK = 16  # tokens in a block of the KV cache


class Llama:
    def __init__(self, folder: Path, bundle: kbuild.VerifiedBundle, max_len: int) -> None:
        config = json.loads((folder / "config.json").read_text())
        self.hidden, self.width = config["hidden_size"], config["intermediate_size"]
        self.heads, self.kv_heads = config["num_attention_heads"], config["num_key_value_heads"]
        self.head_size = size = config.get("head_dim") or self.hidden // self.heads
        self.eps, self.max_len, self.length = config["rms_norm_eps"], max_len, 0
        self.kernels, self.gpu = kernels, gpu = kbuild.load(bundle), kbuild.CudaDevice()

        *layers, rest = kbuild.load_layers(folder, put=gpu.array, kernels=kernels, bundle=bundle)
        self.embedding = rest.tensors["model.embed_tokens.weight"]
        self.lm_head = rest.tensors.get("lm_head.weight", self.embedding).astype(np.float32)
        self.last_norm = gpu.array(rest.tensors["model.norm.weight"])
        blocks, self.layers = -(-max_len // BLOCK), []
        for layer in layers:
            norms = {name: gpu.array(tensor) for name, tensor in layer.tensors.items()}
            keys = gpu.zeros((blocks, self.kv_heads, size // 8, BLOCK, 8), bfloat16)
            values = gpu.zeros((blocks, self.kv_heads, size, BLOCK), bfloat16)
            self.layers.append((layer.weights | norms, (keys, values)))
        # With the blocks in order, a token's slot in the cache is its position.
        self.block_table = gpu.array([range(blocks)], np.int32)

        theta = config.get("rope_parameters", config)["rope_theta"]
        angles = np.outer(range(max_len), theta ** -(np.arange(0, size, 2) / size))
        self.cos_sin = gpu.array(np.hstack([np.cos(angles), np.sin(angles)]), np.float32)

    def read(self, tokens: list[int]) -> np.ndarray:
        """Append the tokens to the sequence. Returns the logits after each."""
        start, self.length = self.length, self.length + len(tokens)
        if self.length > self.max_len:
            raise ValueError(f"the cache holds {self.max_len} tokens, not {self.length}")
        x = self.gpu.array(self.embedding[tokens])
        residual = self.gpu.zeros(x.shape, bfloat16)
        for weights, cache in self.layers:
            x = self.add_and_norm(x, residual, weights["input_layernorm.weight"])
            x = self.attention(x, weights, cache, range(start, self.length))
            x = self.add_and_norm(x, residual, weights["post_attention_layernorm.weight"])
            x = self.feed_forward(x, weights)
        x = self.add_and_norm(x, residual, self.last_norm)
        return x.numpy()[:, : self.hidden].astype(np.float32) @ self.lm_head.T

    def add_and_norm(self, x, residual, weight):
        out = self.padded(x.shape[0], self.hidden)
        self.kernels.calls.ferrum_add_rms_norm(x, residual, weight, out[:, : self.hidden], self.eps)
        return out

    def attention(self, x, weights, cache, positions):
        def project(name, heads):
            out = self.product(x, weights[f"self_attn.{name}_proj"], heads * self.head_size)
            return out.reshape(len(positions), heads, self.head_size)

        kernels, gpu, width = self.kernels, self.gpu, self.heads * self.head_size
        q, k, v = project("q", self.heads), project("k", self.kv_heads), project("v", self.kv_heads)
        slots = gpu.array(positions, np.int32)
        kernels.calls.ferrum_rotary(q, k, slots, self.cos_sin)
        kernels.calls.ferrum_write_cache(k, v, slots, *cache)
        attended = self.padded(len(positions), width)
        _, scratch = kernels.attention_sizes(q[:1], self.max_len).allocate(gpu.array)
        # There is no prefill kernel: each token of a prompt is a decoding step's query.
        for row, position in enumerate(positions):
            query, out = q[row : row + 1], attended[row, :width].reshape(q[:1].shape)
            seen = self.block_table, gpu.array([position + 1], np.int32)
            kernels.attention(query, *cache, *seen, out, scratch, max_seq_len=position + 1)
        return self.product(attended, weights["self_attn.o_proj"], self.hidden)

    def feed_forward(self, x, weights):
        gate = self.product(x, weights["mlp.gate_proj"], self.width)
        up = self.product(x, weights["mlp.up_proj"], self.width)
        gated = self.padded(x.shape[0], self.width)
        self.kernels.calls.ferrum_gated_silu(gate, up, gated[:, : self.width])
        return self.product(gated, weights["mlp.down_proj"], self.hidden)

    def product(self, x, weight, columns):
        """A weight is padded to whole tiles: it may read more columns, and write more."""
        out = self.gpu.empty((x.shape[0], weight.n), bfloat16)
        buffers = self.kernels.linear_sizes(weight, x.shape[0]).allocate(self.gpu.array)
        return self.kernels.linear(x[:, : weight.k], weight, out, *buffers)[:, :columns]

    def padded(self, rows, columns):
        """A product's input, with zeros for as far as a padded weight reads."""
        return self.gpu.zeros((rows, columns + -columns % 128), bfloat16)

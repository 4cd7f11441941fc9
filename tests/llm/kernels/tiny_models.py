"""Tiny quantised models of real families with random weights, each beside transformers' own."""

import re

import numpy as np
from safetensors.numpy import save_file

from tests.llm.kernels.caches import BLOCK
from tests.support.checkpoints import write_model
from tests.support.quantised import FORMATS
from tests.support.transformers_models import assign, exact_model

EXPERTS = 4
SIZES = {"hidden_size": 256, "intermediate_size": 256, "num_hidden_layers": 2, "vocab_size": 96}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 64}
# Windows, caps and limits are so small that they change the result.
FAMILIES = {
    "gemma2": {"sliding_window": 3, "attn_logit_softcapping": 2.0, "query_pre_attn_scalar": 100},
    "gpt_oss": {"sliding_window": 3, "swiglu_limit": 2.0}
    | {"num_local_experts": EXPERTS, "num_experts_per_tok": 2},
    "qwen3_moe": {"head_dim": 128, "moe_intermediate_size": 256, "norm_topk_prob": True}
    | {"num_experts": EXPERTS, "num_experts_per_tok": 2},
}


class TinyModel:
    """`exact` is transformers' model, with the values that the checkpoint in `folder` means."""

    def __init__(self, folder, family, format, dtype):
        from transformers import AutoConfig

        self.folder, self.dtype, self.rng = folder, dtype, np.random.default_rng(0)
        self.config = AutoConfig.for_model(family, **SIZES | FAMILIES[family])
        self.exact, self.stored = exact_model(self.config), {}
        quantization, self._make = FORMATS[format]
        shapes = {name: tuple(each.shape) for name, each in self.exact.named_parameters()}
        assign(self.exact, {name: self._parameter(name, shape) for name, shape in shapes.items()})
        settings = self.config.to_diff_dict() | {"dtype": dtype}
        write_model(folder, settings | {"quantization_config": quantization})
        contiguous = {name: tensor.copy() for name, tensor in self.stored.items()}
        save_file(contiguous, folder / "model.safetensors")

    @property
    def cos_sin(self):
        """gpt-oss has YaRN, which changes the frequencies and scales the table."""
        rotary = self.exact.model.rotary_emb
        angles = np.outer(range(BLOCK), rotary.inv_freq.numpy())
        return np.hstack([np.cos(angles), np.sin(angles)]) * rotary.attention_scaling

    def _parameter(self, name, shape):
        is_oss = self.config.model_type == "gpt_oss"
        if re.search(r"experts\.\w+_proj$", name):
            return (self._stacked_experts if is_oss else self._experts)(name, *shape)
        if name.endswith("_proj.weight") and not is_oss:
            return self._quantised(name.removesuffix(".weight"), *shape)
        self.stored[name] = self._plain(name, shape).astype(self.dtype)
        return self.stored[name]

    def _plain(self, name, shape):
        """A token's first elements name its experts, by a lead that no rounding can undo."""
        noise = self.rng.normal(size=shape)
        if name.endswith("norm.weight"):
            return noise / 10 + (self.config.model_type != "gemma2")
        if re.search(r"mlp\.(router|gate)\.weight", name):
            return np.eye(*shape) / 4
        if "embed_tokens" in name and self.config.model_type != "gemma2":
            leads = np.tile([-20, -16, 16, 20], (len(noise), 1))
            noise[:, :EXPERTS] = self.rng.permuted(leads, axis=1)
            return noise
        return noise if name.endswith("sinks") else noise / 16

    def _quantised(self, module, n, k):
        tensors, dense = self._make(self.rng, k, n)
        self.stored |= {f"{module}.{leaf}": tensor for leaf, tensor in tensors.items()}
        return dense.T

    def _experts(self, name, experts, n, k):
        """Stored one by one, with the gate apart from the up projection."""
        block, _, product = name.rpartition(".")
        parts = product.split("_")[:-1]
        return [
            np.vstack([self._quantised(f"{block}.{e}.{p}_proj", n // len(parts), k) for p in parts])
            for e in range(experts)
        ]

    def _stacked_experts(self, name, experts, k, n):
        tensors, dense = zip(*(self._make(self.rng, k, n) for _ in range(experts)), strict=True)
        for leaf in tensors[0]:
            self.stored[f"{name}_{leaf}"] = np.stack([each[leaf] for each in tensors])
        return dense

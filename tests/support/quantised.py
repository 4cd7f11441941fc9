"""Small quantised checkpoints with real tensors, and beside them what each matrix means."""

import ml_dtypes
import numpy as np
from safetensors.numpy import save_file

from kbuild import packing
from tests.llm.kernels.reference import small_float
from tests.support import checkpoints as settings
from tests.support.words import INTERLEAVED, pack_rows, words_of

E4M3 = ml_dtypes.float8_e4m3fn


def integers(layout, group, bits=4, *, asymmetric=False, act_order=False, less=1):
    """A maker: from N and K to a module's tensors and its float64 [K, N]."""

    def make(rng, k, n):
        groups = np.arange(k) // (group if group > 0 else k)
        q, shape = rng.integers(0, 2**bits, (k, n)), (groups[-1] + 1, n)
        groups = rng.permutation(groups) if act_order else groups
        zeros = rng.integers(1, 16, shape) if asymmetric else np.full(shape, 2 ** (bits - 1))
        scales = (rng.uniform(0.5, 2, shape) / 2**bits / 4).astype(np.float16)
        if layout == "gptq":
            tensors = {"qweight": pack_rows(q, bits), "qzeros": words_of(zeros - less, bits)}
            tensors |= {"scales": scales, "g_idx": groups.astype(np.int32)}
        elif layout == "awq":
            tensors = {"qweight": words_of(q, order=INTERLEAVED), "scales": scales}
            tensors["qzeros"] = words_of(zeros, order=INTERLEAVED)
        elif layout == "marlin":
            tensors = {"B": packing.tile_weights(q), "s": packing.permute_scales(scales)}
        else:
            tensors = {"weight_packed": words_of(q.T, bits), "weight_scale": scales.T}
            tensors |= {"weight_zero_point": words_of(zeros).T} if asymmetric else {}
            tensors |= {"weight_g_idx": groups.astype(np.int32)} if act_order else {}
        return tensors, (q - zeros[groups]) * scales.astype(np.float64)[groups]

    return make


def fp8(rows, columns, leaf="weight_scale"):
    def make(rng, k, n):
        codes = rng.integers(0, 127, (n, k), np.uint8) | rng.integers(0, 2, (n, k), np.uint8) << 7
        shape = -(-n // (rows or n)), -(-k // (columns or k))
        scales = (rng.integers(16, 64, shape) / 2**16).astype(np.float32)
        each = scales.repeat(rows or n, 0).repeat(columns or k, 1)[:n, :k]
        stored = scales if rows else scales.reshape(())
        return {"weight": codes.view(E4M3), leaf: stored}, (small_float(codes, 4, 3) * each).T

    return make


def fp4(values, scales, overall=None):
    def make(rng, k, n):
        codes, group = rng.integers(0, 16, (n, k), np.uint8), 16 if overall else 32
        tensors = {values: codes[:, ::2] | codes[:, 1::2] << 4}
        if overall:
            stored = rng.integers(0x58, 0x7F, (n, k // group), np.uint8)
            factor = np.array(2.0 ** (13 if "global" in overall else -13), np.float32)
            tensors |= {scales: stored.view(E4M3), overall: factor}
            real = small_float(stored, 4, 3) / 2**13
        else:
            tensors[scales] = rng.integers(119, 124, (n, k // group), np.uint8)
            tensors[values] = tensors[values].reshape(n, -1, 16)
            real = 2.0 ** (tensors[scales] - 127.0)
        return tensors, (small_float(codes, 2, 1) * real.repeat(group, 1)).T

    return make


_FP4 = {"type": "float", "strategy": "tensor_group", "group_size": 16}
_FP8 = {"type": "float", "num_bits": 8, "strategy": "channel", "group_size": None}
FORMATS = {
    "gptq": (settings.gptq(), integers("gptq", 128)),
    "gptq by channel": (settings.gptq(-1), integers("gptq", -1)),
    "gptq 8 bits": (settings.gptq(64, bits=8), integers("gptq", 64, 8)),
    "gptq act-order": (settings.gptq(64, desc_act=True), integers("gptq", 64, act_order=True)),
    "gptq asymmetric": (settings.gptq(32, sym=False), integers("gptq", 32, asymmetric=True)),
    "gptq_v2": (
        settings.gptq(32, sym=False, checkpoint_format="gptq_v2"),
        integers("gptq", 32, asymmetric=True, less=0),
    ),
    "marlin": (settings.gptq(checkpoint_format="marlin"), integers("marlin", 128)),
    "awq": (settings.awq(32), integers("awq", 32, asymmetric=True)),
    "compressed": (settings.compressed(), integers("compressed", 128)),
    "compressed asymmetric": (
        settings.compressed(weights={"symmetric": False}),
        integers("compressed", 128, asymmetric=True),
    ),
    "compressed act-order": (
        settings.compressed(weights={"actorder": "group"}),
        integers("compressed", 128, act_order=True),
    ),
    "fp8": (settings.fp8(), fp8(0, 0)),
    "fp8 by channel": (settings.compressed("float-quantized", weights=_FP8), fp8(1, 0)),
    "fp8 blocks": (settings.fp8(weight_block_size=[128, 128]), fp8(128, 128, "weight_scale_inv")),
    "nvfp4": (settings.modelopt("NVFP4"), fp4("weight", "weight_scale", "weight_scale_2")),
    "nvfp4 compressed": (
        settings.compressed("nvfp4-pack-quantized", weights=_FP4),
        fp4("weight_packed", "weight_scale", "weight_global_scale"),
    ),
    "mxfp4": (settings.gpt_oss()["quantization_config"], fp4("blocks", "scales")),
}


class Quantised:
    """`dense` and `bias` are by layer and product; experts have a leading axis."""

    def __init__(self, format, family="llama", *, hidden=256, width=256, kv_heads=2, layers=1):
        quantization, self._make = FORMATS[format]
        self._rng = np.random.default_rng(0)
        self.config = settings.config(family, hidden, width, layers, 2, kv_heads, head_dim=128)
        self.config |= {"quantization_config": quantization, "vocab_size": 96}
        table = self._rng.normal(size=(96, hidden)).astype(np.float16)
        self.tensors = {"model.embed_tokens.weight": table, "lm_head.weight": table}
        self.tensors["model.norm.weight"] = table[0]
        self.dense, self.bias = {}, {}
        shapes = {"q": (hidden, 256), "k": (hidden, 128 * kv_heads), "v": (hidden, 128 * kv_heads)}
        mlp = {"gate": (hidden, width), "up": (hidden, width), "down": (width, hidden)}
        if family == "phi3":
            shapes = {"qkv": (hidden, 256 + 256 * kv_heads)}
            mlp = {"gate_up": (hidden, 2 * width), "down": (width, hidden)}
        for layer in range(layers):
            prefix = f"model.layers.{layer}."
            self.tensors[prefix + "input_layernorm.weight"] = table[layer].astype("bfloat16")
            for name, (k, n) in (shapes | {"o": (256, hidden)}).items():
                if family == "gpt_oss":
                    self.tensors[f"{prefix}self_attn.{name}_proj.weight"] = np.ones((n, k), "f2")
                else:
                    self.linear(layer, f"self_attn.{name}_proj", k, n)
            if family in ("llama", "phi3"):
                for name, (k, n) in mlp.items():
                    self.linear(layer, f"mlp.{name}_proj", k, n)
            else:
                self.config |= {"num_local_experts": 3, "num_experts_per_tok": 2}
                experts = self._stacked_experts if family == "gpt_oss" else self._experts
                experts(layer, hidden, width, router=table[:3])

    def write(self, folder):
        settings.write_model(folder, self.config)
        contiguous = {name: tensor.copy() for name, tensor in self.tensors.items()}
        save_file(contiguous, folder / "model.safetensors")
        return folder

    def linear(self, layer, name, k, n):
        bias = self._rng.normal(size=n).astype(np.float16)
        module = name if layer is None else f"model.layers.{layer}.{name}"
        self.dense[layer, name], self.bias[layer, name] = self._store(module, k, n), bias
        self.tensors[f"{module}.bias"] = bias

    def _store(self, module, k, n):
        tensors, dense = self._make(self._rng, k, n)
        self.tensors |= {f"{module}.{leaf}": tensor for leaf, tensor in tensors.items()}
        return dense

    def _experts(self, layer, hidden, width, router):
        block = f"model.layers.{layer}.block_sparse_moe"
        self.tensors[f"{block}.gate.weight"] = router
        products = {"gate_up": (("w1", "w3"), hidden, width), "down": (("w2",), width, hidden)}
        for name, (parts, k, n) in products.items():
            experts = [
                np.hstack([self._store(f"{block}.experts.{e}.{part}", k, n) for part in parts])
                for e in range(3)
            ]
            self.dense[layer, f"block_sparse_moe.experts.{name}_proj"] = np.stack(experts)

    def _stacked_experts(self, layer, hidden, width, router):
        self.config["torch_dtype"] = "bfloat16"
        self.tensors[f"model.layers.{layer}.mlp.router.weight"] = router
        alternating = np.r_[0 : 2 * width : 2, 1 : 2 * width : 2]
        for name, k, order in (("gate_up", hidden, alternating), ("down", width, np.r_[:hidden])):
            key = layer, f"mlp.experts.{name}_proj"
            made = [self._make(self._rng, k, len(order)) for _ in range(3)]
            stored = {leaf: np.stack([each[leaf] for each, _ in made]) for leaf in made[0][0]}
            stored["bias"] = self._rng.normal(size=(3, len(order))).astype("bfloat16")
            self.tensors |= {f"model.layers.{layer}.{key[1]}_{x}": stored[x] for x in stored}
            self.dense[key] = np.stack([dense for _, dense in made])[..., order]
            self.bias[key] = stored["bias"][:, order]

    def restack(self, gate_up, down, *, transposed=False):
        """Mixtral's experts as one tensor for each leaf. Its name is a format of that leaf."""
        block = "model.layers.0.block_sparse_moe"
        first = f"{block}.experts.0.w1."
        leaves = [name.removeprefix(first) for name in self.tensors if name.startswith(first)]
        for spelling, parts in ((gate_up, ("w1", "w3")), (down, ("w2",))):
            for leaf in leaves:
                modules = [[f"{block}.experts.{e}.{part}" for part in parts] for e in range(3)]
                stack = np.stack(
                    [
                        np.concatenate([self.tensors.pop(f"{m}.{leaf}") for m in each])
                        for each in modules
                    ]
                )
                name = spelling.format(leaf).replace("_weight", "")
                self.tensors[f"{block}.{name}"] = stack.swapaxes(1, 2) if transposed else stack

    def share(self, layer, name, rank, tp):
        """A rank's matrix and bias, by the rules of tensor parallelism."""
        dense = self.dense[layer, name]
        bias = self.bias.get((layer, name), np.zeros_like(dense[..., 0, :])).astype(np.float64)
        if name.endswith(("o_proj", "down_proj")):
            return np.split(dense, tp, axis=-2)[rank], bias * (rank == 0)
        columns, kv_heads = np.arange(dense.shape[-1]), self.config["num_key_value_heads"]
        spans = {"qkv_proj": [256, 256 + 128 * kv_heads], "gate_up_proj": 2}
        parts = np.split(columns, spans.get(name.rpartition(".")[2], 1))
        own = np.concatenate(
            [p if "attn" in name and len(p) == 128 else np.split(p, tp)[rank] for p in parts]
        )
        return dense[..., own], bias[..., own]

"""Rounds the projections of a Llama model to 4 bits, and stores them in GPTQ's layout."""

import json
from pathlib import Path

import numpy as np
from ml_dtypes import bfloat16
from safetensors.numpy import load_file, save_file

GROUP = 64  # inputs that share a scale and a zero point
SETTINGS = {"quant_method": "gptq", "checkpoint_format": "gptq_v2", "bits": 4, "sym": False}


def quantise(source: Path, target: Path) -> Path:
    config = json.loads((source / "config.json").read_text())
    config |= {"dtype": "bfloat16", "torch_dtype": "bfloat16"}
    config["quantization_config"] = SETTINGS | {"group_size": GROUP}
    tensors = {}
    for file in source.glob("*.safetensors"):
        for name, tensor in load_file(file).items():
            if name.endswith("_proj.weight"):
                module = name.removesuffix(".weight")
                tensors |= {f"{module}.{leaf}": part for leaf, part in int4(tensor.T).items()}
            else:
                tensors[name] = tensor.astype(bfloat16)
    target.mkdir()
    (target / "config.json").write_text(json.dumps(config, indent=2))
    save_file({name: each.copy() for name, each in tensors.items()}, target / "model.safetensors")
    return target


def int4(matrix: np.ndarray) -> dict[str, np.ndarray]:
    """A weight [K, N] as (code - zero) * scale, with 16 steps over the range of each group."""
    groups = matrix.astype(np.float32, order="C").reshape(-1, GROUP, matrix.shape[1])
    low, high = groups.min(1, initial=0), groups.max(1, initial=0)
    scales = np.maximum((high - low) / 15, 1e-8).astype(bfloat16)
    zeros = np.round(-low / scales).clip(0, 15)
    codes = (np.round(groups / scales[:, None]) + zeros[:, None]).clip(0, 15).reshape(matrix.shape)
    return {"qweight": words(codes), "qzeros": words(zeros.T).T, "scales": scales}


def words(codes: np.ndarray) -> np.ndarray:
    """Eight rows of codes in one row of int32."""
    return sum(codes[row::8].astype(np.int32) << 4 * row for row in range(8))

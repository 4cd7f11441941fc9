"""transformers as the judge of a whole model's logits. It is imported late, since that is slow."""

import copy

import ml_dtypes  # noqa: F401 (which lets NumPy read bfloat16)
import numpy as np
from safetensors.numpy import load_file


def exact_model(config, tensors=None):
    """In float64. `tensors` replace the parameters of their names."""
    import torch
    from transformers import AutoModelForCausalLM

    plainly = {"attn_implementation": "eager", "experts_implementation": "eager"}
    model = AutoModelForCausalLM.from_config(config, dtype=torch.float64, **plainly).eval()
    if tensors is not None:
        assign(model, tensors)
    return model


def assign(model, tensors):
    import torch

    for name, parameter in model.named_parameters():
        parameter.data = torch.from_numpy(np.array(tensors[name], np.float64, order="C"))


def dequantised(folder):
    """The tensors of a checkpoint in GPTQ's second format, with each projection as a matrix."""
    tensors = load_file(folder / "model.safetensors")
    shifts = np.arange(0, 32, 4, dtype=np.int32)
    for module in [name.removesuffix("qweight") for name in tensors if name.endswith("qweight")]:
        words, zeros, scales = (tensors.pop(module + x) for x in ("qweight", "qzeros", "scales"))
        groups, n = scales.shape
        codes = (words[:, None] >> shifts[:, None] & 15).reshape(groups, -1, n)
        zeros = (zeros[..., None] >> shifts & 15).reshape(groups, 1, n)
        matrix = (codes - zeros).astype(np.float32) * scales[:, None].astype(np.float32)
        tensors[module + "weight"] = matrix.reshape(-1, n).T
    return tensors


def errors(logits, model, tokens, dtype):
    """Relative L2 errors against `model`: of these logits, and of its own when cast to `dtype`."""
    import torch

    narrow = copy.deepcopy(model)
    for parameter in narrow.parameters():  # the rotary table stays as it is, as on loading
        parameter.data = parameter.data.to(getattr(torch, dtype))
    with torch.no_grad():
        exact, theirs = (m(torch.tensor(tokens)).logits.double().numpy() for m in (model, narrow))
    assert logits.shape == exact.shape
    return tuple(np.linalg.norm(each - exact) / np.linalg.norm(exact) for each in (logits, theirs))

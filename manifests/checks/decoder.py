"""For `kbuild check`: what each call is to compute, in float64, and inputs that hang together."""

import math

import numpy as np

from kbuild import packing

BLOCK_TOKENS = 16


def rms_norm(x, weight, eps, offset):
    mean_square = (x * x).sum(-1, keepdims=True) / max(len(weight), 1)
    return {"out": x / np.sqrt(mean_square + eps) * (weight + offset)}


def add_rms_norm(x, residual, weight, eps, offset):
    return {"residual": x + residual, **rms_norm(x + residual, weight, eps, offset)}


def positions(tokens, length, rng):
    return {"positions": rng.integers(max(length, 1), size=tokens)}


def rotary(query, key, positions, cos_sin, interleaved, rotated):
    cos, sin = np.split(cos_sin[positions, None], 2, axis=-1)
    first, second = np.split(np.arange(rotated), 2)
    if interleaved:
        first, second = 2 * first, 2 * first + 1

    def turned(heads):
        a, b = heads[..., first], heads[..., second]
        heads[..., first], heads[..., second] = a * cos - b * sin, b * cos + a * sin
        return heads

    return {"query": turned(query), "key": None if key is None else turned(key)}


def gated_silu(gate, up):
    return {"out": gate / (1 + np.exp(-gate)) * up}


def gated_gelu(gate, up):
    erf = np.vectorize(math.erf, otypes=[float])
    return {"out": gate * (1 + erf(gate / math.sqrt(2))) / 2 * up}


def gated_gelu_tanh(gate, up):
    inner = math.sqrt(2 / math.pi) * (gate + 0.044715 * gate**3)
    return {"out": gate * (1 + np.tanh(inner)) / 2 * up}


def past_the_limit(gate, up, limit):
    return {"gate": gate * limit, "up": up * limit}


def clamped_swiglu(gate, up, limit, alpha, beta):
    gate, up = np.minimum(gate, limit), np.clip(up, -limit, limit)
    return {"out": gate / (1 + np.exp(-alpha * gate)) * (up + beta)}


def slots(tokens, blocks, rng):
    """No two are the same, and some are padding."""
    room = blocks * BLOCK_TOKENS
    return {
        "slots": rng.permutation([*range(room), *[-1] * max(tokens - room, room // 4)])[:tokens]
    }


def slots_and_scales(tokens, blocks, rng):
    """The keys' scale is so small that some of them saturate."""
    return {"k_scale": [0.004], "v_scale": [0.3], **slots(tokens, blocks, rng)}


def write_cache(key, value, slots, key_cache, value_cache, k_scale=1, v_scale=1):
    for slot, one_key, one_value in zip(slots, key, value, strict=True):
        if slot >= 0:
            block, place = divmod(slot, BLOCK_TOKENS)
            pieces = key_cache[block, :, :, place]
            pieces[...] = one_key.reshape(pieces.shape) / k_scale
            value_cache[block, :, :, place] = one_value / v_scale
    return {"key_cache": key_cache, "value_cache": value_cache}


def whole_words(qweight, rng):
    return {"qweight": rng.integers(-(2**31), 2**31, qweight.shape)}


def awq_repack(qweight, out, k, n):
    """Nibble i of an AWQ word is column (0, 2, 4, 6, 1, 3, 5, 7)[i] of its eight."""
    values = qweight[..., None] >> 4 * np.array([0, 4, 1, 5, 2, 6, 3, 7]) & 15
    return {"out": packing.tile_weights(values.reshape(k, n), 4) if out.size else out}

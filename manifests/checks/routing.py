"""For `kbuild check`: what each call is to compute, in float64, and inputs that hang together."""

import numpy as np

CLEAR_LEAD = 1e-5  # of one score over the next, so that float32 puts them in the same order


def softmax(logits):
    powers = np.exp(logits - logits.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def sigmoid(logits):
    return 1 / (1 + np.exp(-logits))


def clear_logits(logits, bias, top_k, rng):
    """Scores that tie or clearly differ, from logits that each type holds and a negative bias."""
    bias = None if bias is None else (bias / 4 - 2).astype(np.float32)
    unclear = np.ones(len(logits), bool)
    while unclear.any():
        logits[unclear] = np.round(rng.normal(size=logits[unclear].shape) * 32) / 32
        scores = np.stack([softmax(logits), sigmoid(logits)]) + (0 if bias is None else bias)
        leads = np.diff(np.sort(scores)[..., -top_k - 1 :])
        unclear = ((leads > 0) & (leads < CLEAR_LEAD)).any((0, 2))
    return {"logits": logits, "bias": bias}


def best(scores, bias, top_k, renormalize):
    ids = np.argsort(-scores - (0 if bias is None else bias), kind="stable")[:, :top_k]
    weights = np.take_along_axis(scores, ids, 1)
    return {"ids": ids, "weights": weights / (weights.sum(1, keepdims=True) if renormalize else 1)}


def top_k_softmax(logits, bias, top_k, renormalize):
    return best(softmax(logits), bias, top_k, renormalize)


def top_k_sigmoid(logits, bias, top_k, renormalize):
    return best(sigmoid(logits), bias, top_k, renormalize)


def choices(ids, experts, rng):
    return {"ids": rng.integers(-1, experts, ids.shape)}


def align_experts(ids, experts, blocks, block_size):
    table, owners = np.full(blocks * block_size, ids.size), np.full(blocks, -1)
    block = 0
    for expert in range(experts):
        pairs = np.flatnonzero(ids == expert)
        table[block * block_size :][: len(pairs)] = pairs
        filled = -(-len(pairs) // block_size)
        owners[block:][:filled] = expert
        block += filled
    expected = {"expert_ids": owners, "padded_count": [block * block_size]}
    # An expert's pairs come in any order, so the table is known only where none has two.
    is_known = np.bincount(ids[ids >= 0], minlength=1).max() < 2
    return expected | ({"sorted_token_ids": table} if is_known else {})


def sum_experts(x, tokens, top_k, d):
    return {"out": x.reshape(tokens, top_k, d).sum(1)}

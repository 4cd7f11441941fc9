import numpy as np


def attend(q, k, v, **_):
    scores = np.einsum("hgd,thd->hgt", q, k) / np.sqrt(q.shape[-1])
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return {"o": np.einsum("hgt,thd->hgd", weights / weights.sum(axis=-1, keepdims=True), v)}

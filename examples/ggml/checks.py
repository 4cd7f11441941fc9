import numpy as np


def rms_norm(x, eps, **_):
    mean_square = (x * x).sum(axis=-1, keepdims=True) / max(x.shape[-1], 1)
    return {"y": x / np.sqrt(mean_square + eps)}

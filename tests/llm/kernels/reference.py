"""What each kernel is to compute, in float64 and from its definition. No layout appears here."""

import ml_dtypes
import numpy as np


def small_float(codes, exponent_bits, mantissa_bits):
    """The value of each code of a sign, an exponent and a mantissa, such as E4M3 or E2M1."""
    codes = codes.astype(np.int64)
    bias = 2 ** (exponent_bits - 1) - 1
    sign = 1 - 2 * (codes >> (exponent_bits + mantissa_bits))
    exponent = (codes >> mantissa_bits) % 2**exponent_bits
    fraction = codes % 2**mantissa_bits / 2**mantissa_bits
    return sign * ((exponent > 0) + fraction) * 2.0 ** (np.maximum(exponent, 1) - bias)


def product(a, layer):
    return a.astype(np.float64) @ layer.dense + layer.bias


def mixture(a, layers, choices, router_weights=None):
    """A row for each token and slot. A slot that chose no expert (-1) has a row of NaN."""
    out = np.full((*choices.shape, layers[0].dense.shape[1]), np.nan)
    for (token, slot), expert in np.ndenumerate(choices):
        if expert >= 0:
            weight = 1 if router_weights is None else router_weights[token, slot]
            out[token, slot] = product(a[token], layers[expert]) * weight
    return out.reshape(choices.size, -1)


def attention(query, keys, values, scale, window=None, softcap=None, sinks=None, alibi_slopes=None):
    """One sequence: query [heads, H]; keys and values [tokens, kv_heads, H]."""
    sharing = len(query) // keys.shape[1]
    keys, values = keys.repeat(sharing, axis=1), values.repeat(sharing, axis=1)
    logits = scale * np.einsum("hd,thd->ht", query.astype(np.float64), keys)
    distances = np.arange(len(keys))[::-1]
    if softcap:
        logits = softcap * np.tanh(logits / softcap)
    if alibi_slopes is not None:
        logits -= np.outer(alibi_slopes, distances)
    if window:
        logits[:, distances >= window] = -np.inf
    if sinks is not None:  # one more token, whose value is zero
        logits = np.column_stack([logits, sinks])
        values = np.concatenate([values, np.zeros_like(values[:1])])
    weights = np.exp(logits - logits.max(axis=1, keepdims=True))
    return np.einsum("ht,thd->hd", weights / weights.sum(axis=1, keepdims=True), values)


class WrongAnswer(AssertionError):
    pass


# In units of the output type's epsilon. Rounding the result alone can cost half of one.
WORST_ELEMENT, WHOLE_RESULT = 3, 1


def assert_close(actual, expected):
    """An element's error counts against its own size plus the typical size in its row.

    NaN in `expected` marks what the kernel must leave alone, for an output starts as NaN.
    """
    epsilon = float(ml_dtypes.finfo(actual.dtype).eps)
    actual = actual.astype(np.float64)
    written = ~np.isnan(expected)
    if (stray := np.isnan(actual) == written).any():
        raise WrongAnswer(f"{stray.sum()} elements are NaN and should not be, or the reverse")
    if not written.any():
        return
    typical = np.sqrt(np.mean(expected**2, axis=-1, keepdims=True))
    errors = (abs(actual - expected) / (abs(expected) + typical))[written] / epsilon
    worst, overall = errors.max(), np.sqrt(np.mean(errors**2))
    if worst > WORST_ELEMENT or overall > WHOLE_RESULT:
        raise WrongAnswer(f"off by {worst:.3g} epsilons at worst, and {overall:.3g} overall")

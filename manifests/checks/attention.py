"""For `kbuild check`: inputs of the exports of vllm_attention, and what they must make of them."""

import numpy as np

BLOCK, PARTITION = 16, 512
NO_BLOCK = 2**31 - 1
MOST_SEQUENCES, MOST_KV_HEADS, MOST_SHARING = 3, 2, 2


def make(variants, absent, skip, key_cache, num_seqs, num_heads, num_kv_heads, rng):
    """Calls take the variants in turn. One call in four has a sequence of two partitions."""
    piece = key_cache.shape[-1]
    usable = [each for each in variants if (each["kv"] == "fp8") == (piece == 16)]
    if not usable:
        skip("no variant was built for such a cache")
    size, kv_heads = usable[0]["head_size"], min(num_kv_heads, MOST_KV_HEADS)
    heads = kv_heads * min(num_heads // num_kv_heads, MOST_SHARING)
    longest = int(rng.integers(1, 80) + PARTITION * (rng.random() < 0.25))
    lengths = rng.integers(longest + 1, size=min(num_seqs, MOST_SEQUENCES))
    lengths[:1] = longest
    window = int(rng.choice([0, rng.integers(1, longest + 1)]))

    starts = BLOCK * np.arange(longest // BLOCK + 1)
    ends = lengths[:, None]
    is_read = (starts < ends) & (starts + BLOCK > ends - (window or longest))
    blocks = is_read.sum() + 1
    tables = np.full(is_read.shape, NO_BLOCK)
    tables[is_read] = rng.permutation(blocks)[1:]

    partitions = len(lengths) * heads * (longest // PARTITION + 1) + 3
    scales = {name: rng.uniform(0.5, 1.5, 1) for name in ("k_scale", "v_scale") if piece == 16}
    return scales | {
        "T": usable[0]["activation"],
        "query": rng.normal(size=(len(lengths), heads, size)),
        "key_cache": rng.normal(size=(blocks, kv_heads, size // piece, BLOCK, piece)),
        # Values around 0 would cancel, and leave little but the rounding of the kernel's products.
        "value_cache": rng.normal(0.5, size=(blocks, kv_heads, size, BLOCK)),
        "block_tables": tables,
        "seq_lens": lengths,
        "max_seq_len": longest,
        "scale": size**-0.5,
        "window": window,
        "softcap": rng.choice([0, 2.0]),
        "sinks": rng.normal(2, size=heads),
        "alibi_slopes": rng.uniform(0, 0.05, heads),
        "scratch_size": _scratch_size(rng, absent, partitions * (2 + size // 2)),
    }


def _scratch_size(rng, absent, needed):
    """Half the calls have no scratch, so that each variant runs in both forms."""
    if rng.random() < 0.5:
        absent.add("scratch")
    return 0 if "scratch" in absent else needed


def attend(query, key_cache, value_cache, block_tables, seq_lens, k_scale=1, v_scale=1, **call):
    out = np.zeros(query.shape)
    sharing = call["num_heads"] // call["num_kv_heads"]
    for sequence in np.flatnonzero(seq_lens):
        tokens = np.arange(seq_lens[sequence])[-call["window"] :]
        blocks, slots = block_tables[sequence, tokens // BLOCK], tokens % BLOCK
        values = v_scale * value_cache[blocks, :, :, slots]
        keys = k_scale * key_cache[blocks, :, :, slots].reshape(values.shape)
        logits = call["scale"] * np.einsum("hd,thd->th", query[sequence], keys.repeat(sharing, 1))
        if cap := call["softcap"]:
            logits = cap * np.tanh(logits / cap)
        if call["alibi_slopes"] is not None:
            logits += np.outer(tokens - tokens[-1], call["alibi_slopes"])
        total = np.logaddexp.reduce(logits)
        if call["sinks"] is not None:
            total = np.logaddexp(total, call["sinks"])
        out[sequence] = np.einsum("th,thd->hd", np.exp(logits - total), values.repeat(sharing, 1))
    return {"out": out}

def scale(x, a, bias):
    return {"y": a * x + (0 if bias is None else bias)}


def indices(n, size, rng, **_):
    return {"at": rng.integers(size, size=n)}


def gather(table, at):
    return {"y": table[at]}


def total(x):
    return {"sum": x.sum()}


def copy(x):
    return {"y": x}

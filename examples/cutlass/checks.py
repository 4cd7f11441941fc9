def linear(x, w, **_):
    return {"y": x @ w.T}

"""A thread that writes what it has just read takes a short cut, which must hide no race."""

import numpy as np
import pytest


def step(warp, access, word="lane"):
    """One warp reads or writes a word a lane. Zero is read and one is written."""
    does = {
        "reads": "@p ld.u32 value, [at]; @p setp.eq.u32 p, value, 7; @p trap",
        "reads pairs": "@p ld.v2.u32 {value, other}, [at]; @p setp.eq.u32 p, value, 7; @p trap",
        "writes": "@p st.u32 [at], 1",
    }
    index = {
        "lane": "mov.u32 word, lane",
        "next": "add.u32 word, lane, 1",
        "double": "mul.lo.u32 word, lane, 2",
        "reversed": "sub.u32 word, 31, lane",
        "beyond": "add.u32 word, lane, 32",
    }
    return (
        f"setp.eq.u32 p, warp, {warp}; {index[word]}; mad.wide.u32 at, word, 4, base;"
        f"{does[access]};"
    )


@pytest.mark.parametrize("space", ["Shared", "Global"])
@pytest.mark.parametrize(
    ("steps", "races"),
    [
        ([(0, "reads"), (0, "writes")], False),
        ([(0, "reads"), (0, "reads", "beyond"), (0, "writes")], False),
        ([(0, "reads", "beyond"), (1, "reads"), (1, "writes")], False),
        ([(0, "reads"), (1, "reads"), (1, "writes")], True),
        ([(0, "reads"), (0, "reads", "next"), (0, "writes")], True),
        ([(0, "reads"), (0, "writes", "next")], True),
        ([(0, "reads pairs", "double"), (0, "writes")], True),
        ([(0, "reads", "reversed"), (0, "writes")], True),
        # Two writes of one value are no race, so only the first warp's read can show this one.
        ([(0, "reads"), (0, "writes"), (1, "writes")], True),
    ],
)
def test_an_update_races_only_with_other_threads(engine, space, steps, races):
    base = "cvta.shared.u64 base, words" if space == "Shared" else "ld.param.u64 base, [memory]"
    kernel = engine.load(
        f"""{engine.header}.entry k(.param .u64 memory) {{
          .shared .align 8 .b32 words[64]; .reg .b64 base, at; .reg .pred p;
          .reg .b32 lane, warp, word, value, other;
          {base}; mov.u32 lane, %laneid; mov.u32 warp, %warpid; mov.u32 word, %tid.x;
          mad.wide.u32 at, word, 4, base; st.u32 [at], 0; bar.sync 0;
          {"".join(step(*each) for each in steps)}
        }}""".encode()
    )
    engine.launch(kernel, np.zeros(64, np.uint32), 1, 64)
    assert {finding.kind for finding in engine.findings()} == ({f"{space}Race"} if races else set())

"""Whatever text the engine is given, it runs it or says what is wrong."""

import re
from collections import Counter

import pytest

from kbuild.checker.settings import RunSettings
from tests.checker.engine import HEADER, Engine
from tests.checker.mutations import SAMPLE, mutated, outcome


@pytest.mark.parametrize("text", [SAMPLE, SAMPLE.replace(b"\n", b"\r\n")], ids=["LF", "CRLF"])
def test_the_sample_is_sound(engine, text):
    assert outcome(engine, text) == (True, ())


@pytest.mark.parametrize(
    ("body", "kind", "says"),
    [
        ("add.u32 r, r, q;", "InvalidPtx", "line 5 of the PTX: there is no register `q`"),
        ("add.u32 r, r;", "InvalidPtx", "`add.u32` has too few operands"),
        ("add.u64 r, r, r;", "InvalidPtx", "r is a .b32 register, and cannot hold a .u64"),
        ("bra nowhere;", "InvalidPtx", "there is no label `nowhere`"),
        ("mov.b32 r, 1 mov.b32 r, 2;", "InvalidPtx", "expected `;`, not `mov.b32`"),
        ("mov.b32 r, 1 / 0;", "InvalidPtx", "a division by zero"),
        ("mov.b32 r, " + "(" * 9999, "InvalidPtx", "nests too deeply"),
        ("{", "InvalidPtx", "line 4 of the PTX: a `{` is not closed"),
        ("wgmma.fence.sync.aligned;", "Unsupported", "the instruction `wgmma.fence.sync.aligned`"),
        ("add.novel.u32 r, r, r;", "Unsupported", "the instruction `add.novel.u32`"),
        ("mov.u32 r, %clusterid.x;", "Unsupported", "the special register %clusterid.x"),
        ("again: bra again;", "Deadlock", "loops for ever"),
    ],
    ids=lambda value: value[:30],
)
def test_it_says_what_is_wrong(engine, body, kind, says):
    text = f"{HEADER}.entry k(.param .u64 out) {{ .reg .b32 r;\n{body}\n}}"
    loaded, (finding,) = outcome(engine, text.encode())
    assert (loaded, finding.kind) == (kind != "InvalidPtx", kind)
    assert says in finding.message


def test_a_files_name_comes_back_as_it_was(engine):
    _, (finding,) = outcome(engine, SAMPLE.replace(b"exit;", b"trap;"))
    assert (finding.kind, finding.kernel, finding.file, finding.line) == ("Trap", "k", "café.cu", 9)


def test_damaged_text_never_crashes_or_hangs(tmp_path):
    engine, kinds = Engine(tmp_path, RunSettings(limit=100_000)), Counter()
    for seed in range(600):
        _, findings = outcome(engine, mutated(SAMPLE, seed))
        kinds.update([finding.kind for finding in findings] or ["sound"])
        for finding in findings:
            assert finding.kind != "InvalidPtx" or re.search(r"line \d+|\.cu:\d+", finding.message)
    assert {"sound", "InvalidPtx", "Unsupported", "OutOfBounds"} <= kinds.keys()

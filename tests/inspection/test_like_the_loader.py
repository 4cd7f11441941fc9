"""Random families of libraries: kbuild and this machine's loader must agree on each."""

import os
import random

import pytest

from tests.inspection.environments import Conda, library

FAMILIES = int(os.environ.get("FAMILIES", 40))
FOLDERS = ("", "near", "far")
SYMBOLS = ("first", "second", "third")


@pytest.fixture(scope="module")
def conda(tmp_path_factory):
    return Conda(tmp_path_factory.mktemp("family") / "env")


def family(conda, seed):
    """Each is linked with one build of those after it, and other builds may be installed."""
    dice, home = random.Random(seed), conda.site / f"family{seed}"

    def some(choices, share):
        return [one for one in choices if dice.random() < share]

    def build(path, needs, has):
        folders = [f"$ORIGIN/../{name or 'top'}" for name in some(FOLDERS, 0.8)]
        dice.shuffle(folders)
        search = {dice.choice(["rpath", "rpath", "runpath"]): ":".join(folders)}
        versioned = {f"V_{name}{dice.choice('1112')}": name for name in some(has, 0.7)}
        return library(
            path,
            *needs,
            has=has,
            uses=[name for name in some(SYMBOLS, 0.3) if name not in has],
            versions=dice.choice([None, versioned]),
            flags=[f"-Wl,--hash-style={dice.choice(['gnu', 'sysv'])}"],
            **dice.choice([{}, search, search, search]),
        )

    linked = []
    for name in (f"lib{letter}{seed}.so" for letter in "cba"):
        needs = some(linked, 0.5)
        linked.append(build(conda.elsewhere / name, needs, some(SYMBOLS, 0.7)))
        places = [conda.prefix / "lib", *(home / (folder or "top") for folder in FOLDERS)]
        for place in dice.sample(places, dice.choice([1, 1, 2])):
            build(place / name, needs, some(SYMBOLS, 0.7))
    return build(home / "top/ops.so", some(linked, 0.6), [])


@pytest.mark.slow
def test_random_families(conda):
    outcomes = set()
    for seed in range(FAMILIES):
        ops = family(conda, seed)
        complaint, report = conda.complaint(ops), conda.verdict(ops)
        assert report.loads == ("no" if complaint else "yes"), (seed, complaint, report.causes)
        # The loader stops at the first thing that it misses, and aborts with no name for some.
        if complaint and "Inconsistency detected" not in complaint:
            assert any(one.name in complaint for one in report.missing), (seed, complaint)
        outcomes |= {one.kind for one in report.missing} or {"loads"}
    assert outcomes == {"loads", "library", "version", "symbol"}

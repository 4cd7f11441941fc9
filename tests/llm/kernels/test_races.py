"""No kernel races in any order of its warps, and each edit against a race is needed."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pytest
from msgspec.structs import replace

from kbuild.llm.ferrum import find_recipe
from tests.devices.virtual import Found
from tests.llm.kernels import raw
from tests.llm.kernels.caches import FEATURES, CacheFormat
from tests.llm.kernels.instances import launch_again, ptx_of
from tests.llm.kernels.layers import Format

SEEDS = range(5)


def classic(problems, group, m, n, k, sms):
    problem = problems.classic(Format("u4b8", group), m, k, n)
    values = raw.product_values(problem) | {"sms": sms}
    raw.call(problems.kernels, "marlin_cuda", raw.CLASSIC, values)
    problem.compare()


def two_columns_in_one_block(problems):
    classic(problems, -1, m=16, n=256, k=128, sms=1)


def groups_of_two_tiles(problems):
    classic(problems, 128, m=17, n=256, k=384, sms=1)


def a_shard_of_many_groups(problems):
    g_idx = problems.rng.permutation(np.arange(1152, dtype=np.int32) // 64)
    g_idx[g_idx == 0] = np.arange(64) % 2  # groups of unequal sizes are what makes it a shard
    problem = problems.linear(Format("u4b8", 0), 5, 1152, 128, g_idx=g_idx)
    values = raw.linear_values(problem, problems.device) | {"sms": 1}
    raw.call(problems.kernels, "ferrum_marlin_mm", raw.MARLIN_FIELDS, values)
    problem.compare()


def a_layer_with_atomic_adds(problems):
    problems.linear(Format("u4b8", 0), 3, 512, 128).check(atomic_add=True)


def experts_with_atomic_adds(problems):
    problems.experts(Format("u4b8", 128), [[0]], 512, 128).check(atomic_add=True)


@dataclass(frozen=True)
class Mended:
    unit: str
    file: str  # how the derived file's path ends
    reason: str  # how the edit's begins, after "Race: "
    check: Callable
    kind: str

    def __str__(self):
        return self.check.__name__


CLASSIC = "marlin", "marlin_device.cuh"
LINEAR = "vllm_marlin", "marlin/marlin_template.h"
EXPERTS = "vllm_moe_marlin", "wna16/marlin_template.h"
RACES = [
    Mended(*CLASSIC, "the next column", two_columns_in_one_block, "SharedRace"),
    Mended(*CLASSIC, "a group's scales", groups_of_two_tiles, "SharedRace"),
    Mended(*LINEAR, "act-order's scales", a_shard_of_many_groups, "SharedRace"),
    Mended(*LINEAR, "with atomic adds", a_layer_with_atomic_adds, "GlobalRace"),
    Mended(*EXPERTS, "with atomic adds", experts_with_atomic_adds, "GlobalRace"),
]


def recipe_without(race):
    def edited(file):
        if not (file.path or file.source).endswith(race.file):
            return file
        kept = (edit for edit in file.edits if not edit.why.startswith(f"Race: {race.reason}"))
        return replace(file, edits=tuple(kept))

    recipe = find_recipe("ferrum")
    return replace(recipe, derived=tuple(map(edited, recipe.derived)))


def edits_of(recipe):
    return {(each.path or each.source, edit.why) for each in recipe.derived for edit in each.edits}


def test_each_edit_against_a_race_has_a_case_that_takes_out_just_that_edit():
    edits = edits_of(find_recipe("ferrum"))
    taken_out = [edits - edits_of(recipe_without(race)) for race in RACES]
    against_races = [edit for edit in sorted(edits) if edit[1].startswith("Race: ")]
    assert sorted(map(list, taken_out)) == [[edit] for edit in against_races]


@pytest.mark.units
@pytest.mark.parametrize("race", RACES, ids=str)
def test_a_race_is_mended(emulated, race):
    for seed in SEEDS:
        emulated.device.shuffle(seed)
        race.check(emulated)


@pytest.mark.units
@pytest.mark.nvcc
@pytest.mark.download
@pytest.mark.slow
@pytest.mark.parametrize("race", RACES, ids=str)
def test_a_race_shows_without_its_edit(emulated, toolkit_root, tmp_path, race):
    """The launch that was clean a moment ago, on the same buffers, so the edit is the cause."""
    race.check(emulated)  # its buffers are freed only when the next array is made
    launch = emulated.device.launches[-1]
    ptx = ptx_of(launch.name, recipe_without(race), race.unit, toolkit_root, tmp_path)
    for seed in SEEDS:
        emulated.device.shuffle(seed)
        launch_again(emulated.device, launch, ptx)
        with pytest.raises(Found) as found:
            emulated.device.synchronize()
        assert found.value.kinds == {race.kind}


def _routed(problems, format, block):
    return problems.experts(format, problems.choices(block, 2, 4) - 1, 640, 384, block=block)


# Each block goes round its pipeline, and then on to another column, expert or tile.
OTHERS = {
    "classic": lambda problems: problems.classic(Format("u4b8", 128), 70, 640, 384),
    "grouped": lambda problems: problems.grouped(Format("u4b8", -1), [5, 20], 384, 704),
    "zero points": lambda problems: problems.linear(Format("u4", 128), 33, 640, 640, bias=True),
    "one group": lambda problems: problems.linear(Format("fp8", -1), 7, 640, 640, bias=True),
    "experts": lambda problems: _routed(problems, Format("u4", 64), 8),
    "experts with a bias": lambda problems: _routed(problems, Format("mxfp4", 32, "bf16"), 32),
    "bf16 experts": lambda problems: _routed(problems, Format("fp8", -1, "bf16"), 16),
    "NVFP4 experts": lambda problems: _routed(problems, Format("nvfp4", 16, "bf16"), 8),
    "8-bit experts": lambda problems: _routed(problems, Format("u8b128", 32), 8),
    "attention v1": lambda problems: problems.attention(CacheFormat(), [130, 5], version=1),
    "attention v2": lambda problems: problems.attention(CacheFormat(), [530], 2, 1, version=2),
    "attention v1 with every feature": lambda problems: problems.attention(
        CacheFormat(), [130, 5], 2, 1, version=1, **FEATURES | {"window": 100}
    ),
    "attention v2 with every feature": lambda problems: problems.attention(
        CacheFormat(), [570, 5], 2, 1, version=2, **FEATURES
    ),
}


@pytest.mark.units
@pytest.mark.slow
@pytest.mark.parametrize("kind", OTHERS)
def test_each_kind_of_kernel_with_its_warps_out_of_step(emulated, kind):
    for seed in SEEDS:
        emulated.device.shuffle(seed)
        OTHERS[kind](emulated).check()

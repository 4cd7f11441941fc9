"""No result depends on how a block's warps interleave, and each edit against a race is needed."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pytest

import kbuild
from kbuild.llm.ferrum import find_recipe
from tests.emulator.ptx.faults import Race
from tests.emulator.ptx.schedules import IN_STEP, LATE_COPIES, Schedule, ahead, behind
from tests.llm.kernels import raw
from tests.llm.kernels.caches import CacheFormat
from tests.llm.kernels.layers import Format
from tests.llm.kernels.problems import Problems
from tests.llm.kernels.reference import WrongAnswer
from tests.support.projects import ROOT

OUT_OF_STEP = [ahead(0), behind(0), ahead(-1), behind(-1), LATE_COPIES]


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
    file: str  # how the derived file's path ends
    reason: str  # how the edit's begins, after "Race: "
    variant: str
    check: Callable
    schedule: Schedule
    failure: type = WrongAnswer

    def __str__(self):
        return self.check.__name__


CLASSIC, LINEAR = "marlin_device.cuh", "marlin/marlin_template.h"
EXPERTS, SHARD = "wna16/marlin_template.h", "vllm_marlin:f16_u4b8_act_order"
RACES = [
    Mended(CLASSIC, "the next column", "marlin:f16_u4b8_g-1", two_columns_in_one_block, behind(0)),
    Mended(CLASSIC, "a group's scales", "marlin:f16_u4b8_g128", groups_of_two_tiles, ahead(0)),
    Mended(LINEAR, "act-order's scales", SHARD, a_shard_of_many_groups, ahead(0)),
    Mended(LINEAR, "with atomic adds", SHARD, a_layer_with_atomic_adds, IN_STEP, Race),
    Mended(
        *(EXPERTS, "with atomic adds", "vllm_moe_marlin:f16_u4b8_g128"),
        *(experts_with_atomic_adds, IN_STEP, Race),
    ),
]


def recipe_without(race, folder):
    text = (ROOT / "manifests/ferrum.toml").read_text()
    start = text.index(f'[[derived.edits]]\nwhy = "Race: {race.reason}', text.index(race.file))
    rest = text[start:].partition("\n\n")[2]
    shutil.copytree(ROOT / "csrc", folder / "csrc")
    recipe = folder / "manifests/ferrum.toml"
    recipe.parent.mkdir()
    recipe.write_text(text[:start] + rest)
    return recipe


def edits_of(recipe):
    derived = find_recipe(recipe).derived
    return {(each.path or each.source, edit.why) for each in derived for edit in each.edits}


def test_each_edit_against_a_race_has_a_case_that_takes_out_just_that_edit(tmp_path):
    edits = edits_of("ferrum")
    taken_out = [edits - edits_of(recipe_without(race, tmp_path / str(race))) for race in RACES]
    against_races = [edit for edit in sorted(edits) if edit[1].startswith("Race: ")]
    assert sorted(map(list, taken_out)) == [[edit] for edit in against_races]


@pytest.mark.units
@pytest.mark.parametrize("race", RACES, ids=str)
def test_a_race_is_mended(emulated, race):
    for schedule in {race.schedule, *OUT_OF_STEP}:
        emulated.device.schedule = schedule
        race.check(emulated)


@pytest.mark.nvcc
@pytest.mark.download
@pytest.mark.slow
@pytest.mark.parametrize("race", RACES, ids=str)
def test_a_race_shows_without_its_edit(cuda, tmp_path, race):
    unit, recipe = race.variant.partition(":")[0], recipe_without(race, tmp_path)
    built = kbuild.build(
        recipe, units=[unit], variants=[race.variant], arch="8.0+PTX", out=tmp_path / "bundle"
    )
    problems = Problems(kbuild.load(built.verified), cuda)
    if race.schedule is not IN_STEP:
        race.check(problems)  # so the order of the warps is the only cause
    cuda.schedule = race.schedule
    with pytest.raises(race.failure):
        race.check(problems)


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
    "attention v1": lambda problems: problems.attention(CacheFormat(), [130, 5], version=1),
    "attention v2": lambda problems: problems.attention(CacheFormat(), [530], 2, 1, version=2),
}


@pytest.mark.units
@pytest.mark.slow
@pytest.mark.parametrize("kind", OTHERS)
def test_each_kind_of_kernel_with_its_warps_out_of_step(emulated, kind):
    for schedule in OUT_OF_STEP:
        emulated.device.schedule = schedule
        OTHERS[kind](emulated).check()

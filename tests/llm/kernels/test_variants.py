"""Every kernel that can be chosen, of every variant in the bundle, computes the right answer."""

import re

import pytest

from kbuild.binary.demangle import demangle
from kbuild.binary.images import kernel_names
from kbuild.llm.ferrum import find_recipe
from tests.devices.virtual import VirtualDevice
from tests.llm.kernels.tours import TOURS, tour

pytestmark = pytest.mark.units


def test_every_default_variant_has_a_tour(ferrum_bundle):
    recipe = find_recipe("ferrum")
    wanted = {
        (unit, variant.name)
        for unit in recipe.default_units
        for variant in recipe.units[unit].variants
        if variant.default
    }
    assert len(wanted) >= 22
    assert wanted <= {(variant.unit, variant.name) for variant in TOURS}


def test_each_kind_of_variant_that_is_built_on_request_has_a_tour(ferrum_bundle):
    names = " ".join(variant.name for variant in TOURS)
    kinds = [
        "bf16_u4b8",
        "bf16_u4_",
        "u8b128",
        " f16_nvfp4",
        "bf16_nvfp4",
        "kvbf16",
        "kvfp8",
        "h80",
    ]
    assert [kind for kind in kinds if kind not in names] == []


# In groups of 128, K is a multiple of 128, and the launchers then prefer another tile to these.
# The 64x256 one can still be forced, as test_exports.py does.
NEVER_CHOSEN = {
    "marlin": r"classic_marlin<(128, \d, 128|256, 1, 256), 64, 8>",
    "vllm_marlin": r"Marlin<.*, 128, 1, 8, 4, (true|false), 4, 8, false>",
}
REPACKS = r"repack|spread_block_scales"  # test_repacks.py runs each


@pytest.fixture(scope="module")
def executed():
    """By variant, the kernels that its tour has run on the virtual GPU with no finding."""
    return {}


def take_tour(problems, variant, executed):
    for problem in tour(problems, variant):
        problem.check()
    if isinstance(problems.device, VirtualDevice):
        executed[variant] = {launch.name for launch in problems.device.launches}


@pytest.mark.slow
@pytest.mark.parametrize("variant", TOURS, ids=str)
def test_each_kernel_of_a_variant_matches_the_reference(problems, variant, executed):
    take_tour(problems, variant, executed)


@pytest.mark.slow
@pytest.mark.parametrize("unit", sorted({variant.unit for variant in TOURS}))
def test_the_tours_run_every_kernel_that_can_be_chosen(emulated, verified, executed, unit):
    variants = [variant for variant in TOURS if variant.unit == unit]
    for variant in variants:
        if variant not in executed:
            emulated.device.reset()
            take_tour(emulated, variant, executed)
    held = demangle(kernel_names(verified[unit].library, unit))
    spared = "|".join(filter(None, [REPACKS, NEVER_CHOSEN.get(unit)]))
    wanted = {name for name, text in held.items() if not re.search(spared, text)}
    assert set().union(*(executed[variant] for variant in variants)) == wanted

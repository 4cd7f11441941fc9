"""The numerical tests reach what the bundle holds: every variant, and every kernel of each."""

import re

import pytest

from kbuild.binary.demangle import demangle
from kbuild.binary.images import kernel_names
from kbuild.llm.ferrum import find_recipe
from tests.emulator.emulator import Mode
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


@pytest.mark.slow
@pytest.mark.parametrize("unit", sorted({variant.unit for variant in TOURS}))
def test_the_tours_launch_every_kernel_that_can_be_chosen(emulated, verified, unit):
    launched = set()
    for variant in (variant for variant in TOURS if variant.unit == unit):
        emulated.device.reset()
        emulated.device.mode = Mode.RECORD
        for problem in tour(emulated, variant):
            problem.launch()
        launched |= {launch.name for launch in emulated.device.launches}
    held = set(kernel_names(verified[unit].library, unit))
    spared = "|".join(filter(None, [REPACKS, NEVER_CHOSEN.get(unit)]))
    assert launched == {
        name for name, text in demangle(held).items() if not re.search(spared, text)
    }

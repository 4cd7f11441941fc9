"""What is allowed comes from the variants on offer, and from no other list."""

import re

import pytest

import kbuild
from kbuild.errors import MissingCapability, UnsupportedTarget
from kbuild.llm.admission.capabilities import from_bundle, from_recipe
from kbuild.llm.ferrum import BUILT_IN_RECIPE, find_recipe
from tests.llm.admission.offers import buildable, bundle_of, default_bundle
from tests.support.checkpoints import awq, gptq, llama, operation

RECIPE = """
[bundle]
name = "wide"
version = "1"

[units.mine]
operator = "wide.cuda.mine"
sources = ["kernel.cu"]
exports = [{exports}]
min_arch = "9.0"

[[units.mine.variants]]
name = "head{{head_size}}"
source = "kernel.cu"
traits = {{ operation = "attention", activation = "f16", kv = "f16", head_size = [100] }}
"""


def write_recipe(folder, export):
    (folder / "kernel.cu").write_text("__global__ void kernel() {}\n")
    (folder / "recipe.toml").write_text(RECIPE.format(exports=f'"{export}"'))
    return folder / "recipe.toml"


def test_what_a_report_needs_is_enough_and_nothing_in_it_is_spare(admit, refuse):
    model = llama(gptq(desc_act=True))
    needs = admit(model, tp=2).needs
    assert needs == {
        "vllm_marlin": ("f16_u4b8_act_order", "f16_u4b8_g128"),
        "vllm_paged_attention_v2": ("f16_kvf16_h128",),
    }
    assert admit(model, tp=2, offered=bundle_of(needs)).needs == needs
    for unit, variants in needs.items():
        for variant in variants:
            less = bundle_of(needs | {unit: set(variants) - {variant}})
            assert refuse(model, tp=2, offered=less).remedy.startswith("rebuild with")


def test_a_recipe_with_another_head_size_admits_it(tmp_path, folder):
    model = folder(llama(head_dim=100))
    recipe = write_recipe(tmp_path, "ferrum_vllm_paged_attention_ext")
    assert kbuild.admit(model, recipe=recipe).needs == {"mine": ("head100",)}
    with pytest.raises(UnsupportedTarget, match="needs sm_90 or later"):
        kbuild.admit(model, recipe=recipe, gpu="A100")


def test_a_variant_behind_an_unknown_entry_point_is_no_capability(tmp_path, folder):
    with pytest.raises(MissingCapability):
        kbuild.admit(folder(llama(head_dim=100)), recipe=write_recipe(tmp_path, "my_attention"))


def test_the_vllm_unit_is_preferred(admit):
    both = default_bundle("marlin", "vllm_marlin")
    assert set(admit(llama(gptq()), only="linear", offered=both).needs) == {"vllm_marlin"}


def test_the_classic_unit_serves_with_the_other_units_repack(admit, refuse):
    classic = bundle_of({"marlin": ["f16_u4b8_g128"], "vllm_marlin": []})
    report = admit(llama(gptq()), only="linear", offered=classic)
    assert report.needs == {"marlin": ("f16_u4b8_g128",), "vllm_marlin": ()}
    assert operation(report, "q_proj").exports == ("marlin_cuda",)
    for beyond in (gptq(desc_act=True), gptq(64), awq()):
        assert (
            "has no linear kernel"
            in refuse(llama(beyond), only="linear", offered=classic).requirement
        )


def edited(folder, pattern, replacement):
    """What the built-in recipe offers after an edit."""
    text, count = re.subn(pattern, replacement, BUILT_IN_RECIPE.read_text())
    assert count
    (folder / "edited.toml").write_text(text)
    return from_recipe(find_recipe(folder / "edited.toml"))


def test_each_built_in_variant_states_exports_that_its_unit_has():
    for unit in find_recipe().units.values():
        for variant in unit.variants:
            assert set() < set(variant.traits["exports"].split()) <= set(unit.exports)
            assert ("tiles" in variant.traits) == (variant.traits["operation"] != "attention")


def test_variants_that_state_neither_exports_nor_tiles_offer_the_same(tmp_path):
    """Only the units of kbuild 0.1 were ever built so."""
    unstated = edited(tmp_path, r"traits\.(exports|tiles) = .*", "")
    for now, then in zip(buildable().kernels, unstated.kernels, strict=True):
        assert now == then or find_recipe().units[now.unit].declarations


def test_the_export_is_the_one_that_the_variant_states(tmp_path, admit, refuse):
    renamed = edited(tmp_path, '"ferrum_marlin_mm"', '"my_product"')
    assert operation(admit(llama(gptq()), offered=renamed), "q_proj").exports == ("my_product",)
    absent = edited(tmp_path, 'exports = "ferrum_marlin_mm"', 'exports = "my_product"')
    assert "has no linear kernel" in refuse(llama(awq()), offered=absent).requirement


def test_the_repack_is_the_one_that_the_variant_states(tmp_path, admit):
    stated = edited(tmp_path, "traits.tiles", 'traits.repack = "marlin_cuda_moe"\ntraits.tiles')
    transform = operation(admit(llama(gptq()), offered=stated), "q_proj").transform
    assert (transform.unit, transform.export) == ("marlin", "marlin_cuda_moe")


def test_a_shard_is_padded_to_the_tiles_that_the_variant_states(tmp_path, admit):
    report = admit(llama(gptq()), offered=edited(tmp_path, "128x64 64x128", "128x3072"))
    assert operation(report, "q_proj").transform.padded == {"k": 4096, "n": 6144}


@pytest.mark.parametrize("tiles", ["", "0x64", "128x64 wide"])
def test_tiles_that_cannot_be_read_serve_nothing(tmp_path, refuse, tiles):
    offered = edited(tmp_path, "128x64 64x128", tiles)
    assert "has no linear kernel" in refuse(llama(gptq()), offered=offered).requirement


@pytest.mark.units
def test_a_real_bundle_offers_the_traits_that_its_recipe_states(ferrum_bundle, ferrum_public_key):
    offered = from_bundle(kbuild.verify(ferrum_bundle, trust=[ferrum_public_key]))
    assert all(kernel in buildable().kernels for kernel in offered.kernels)
    assert all(kernel in offered.kernels for kernel in default_bundle().kernels)

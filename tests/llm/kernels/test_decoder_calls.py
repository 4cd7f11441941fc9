"""What stands between the products: each call against its reference, and with its neighbours."""

import ctypes

import numpy as np
import pytest

import kbuild
from kbuild import packing
from kbuild.checker.arrays import CudaRuntime
from kbuild.checker.cases import example_cases
from kbuild.checker.inputs import AuthorFunction, made_inputs, random_inputs
from kbuild.checker.trial import Callee, Trial, expected_results
from kbuild.llm.ferrum import find_recipe
from tests.devices.virtual import VirtualDevice
from tests.llm.kernels import reference
from tests.llm.kernels.caches import BLOCK, KEY_SCALE, VALUE_SCALE, CacheFormat, random_cache
from tests.llm.kernels.layers import Format

pytestmark = pytest.mark.units

RECIPE = find_recipe()
UNITS = ("vllm_decoder", "vllm_routing")
CALLS = {name: RECIPE.units[unit] for unit in UNITS for name in RECIPE.units[unit].calls}


@pytest.mark.parametrize("name", CALLS)
def test_a_call_computes_its_reference(kernels, device, name):
    """On the recipe's examples and one small case, each in another order of threads."""
    call, declaration = CALLS[name].call_records[name], CALLS[name].declarations[name]
    expect = AuthorFunction("reference", call.reference, RECIPE.path.parent)
    cuda, rng = CudaRuntime(), np.random.default_rng(0)
    callee = Callee(getattr(kernels.calls, name), cuda, cuda.new_stream())
    cases = [case for each in ({}, *call.examples) for case in example_cases(declaration, each)]
    assert len(cases) > len(call.examples)
    for seed, case in enumerate(cases, 1):
        if isinstance(device, VirtualDevice):
            device.shuffle(seed)
        inputs = random_inputs(declaration, case, rng)
        if call.inputs:
            make = AuthorFunction("inputs", call.inputs, RECIPE.path.parent)
            inputs = made_inputs(make, inputs, rng)
        trial = Trial(callee, inputs)
        device.synchronize()
        wrong = trial.value_mistakes(expect, expected_results(expect, inputs), None, rng)
        assert [*trial.memory_mistakes(), *wrong] == [], str(case)


@pytest.mark.slow
@pytest.mark.parametrize("unit", UNITS)
def test_check_needs_no_recipe_and_reaches_every_kernel(ferrum_bundle, ferrum_public_key, unit):
    (checked,) = kbuild.check(ferrum_bundle, units=unit, trust=ferrum_public_key).units
    assert sorted(checked.compared) == sorted(RECIPE.units[unit].calls)
    assert len(checked.executed) == len(kbuild.plan(units=unit).summaries)


@pytest.mark.parametrize("interleaved", [False, True])
def test_rotary_turns_a_part_of_each_head_in_a_fused_tensor(kernels, device, interleaved):
    """A pair is a complex number, which is turned by its angle."""
    rng = np.random.default_rng(0)
    before = rng.normal(size=(3, 4 + 2 + 2, 64)).astype(np.float16)
    angles, positions = np.outer(range(50), 1e4 ** -np.linspace(0, 1, 24)), [49, 0, 7]
    qkv, table = device.array(before), np.hstack([np.cos(angles), np.sin(angles)])
    tables = device.array(positions, np.int32), device.array(table, np.float32)
    kernels.calls.ferrum_rotary(qkv[:, :4], qkv[:, 4:6], *tables, interleaved)

    real, imaginary = (np.s_[0:48:2], np.s_[1:48:2]) if interleaved else (np.s_[:24], np.s_[24:48])
    expected = before.astype(float)
    turned = expected[:, :6, real] + 1j * expected[:, :6, imaginary]
    turned *= np.exp(1j * angles[positions, None])
    expected[:, :6, real], expected[:, :6, imaginary] = turned.real, turned.imag
    reference.assert_close(qkv.numpy(), expected)
    assert np.array_equal(qkv.numpy()[:, 6:], before[:, 6:])


@pytest.mark.parametrize("activation", ["f16", "bf16"])
@pytest.mark.parametrize("is_fp8", [False, True])
def test_the_cache_write_makes_the_blocks_that_attention_reads(kernels, device, activation, is_fp8):
    """Each block's values follow its keys, as by address; the last token is padding."""
    format = CacheFormat(96, activation, "fp8" if is_fp8 else activation)
    cache, put = random_cache(np.random.default_rng(0), format, [21], kv_heads=3), device.array
    wanted = np.stack([cache.key_blocks.reshape(cache.value_blocks.shape), cache.value_blocks], 1)
    blocks = put(np.full(wanted.nbytes, 0xFF, np.uint8).view(wanted.dtype).reshape(wanted.shape))
    new = np.concatenate([cache.keys[0], cache.values[0]], axis=1)
    new, token = put([*new, new[0]], format.dtype), np.arange(21)
    slots = put([*cache.tables[0, token // BLOCK] * BLOCK + token % BLOCK, -1], np.int32)
    caches = blocks[:, 0].reshape(cache.key_blocks.shape), blocks[:, 1]
    if is_fp8:
        scales = put([KEY_SCALE], np.float32), put([VALUE_SCALE], np.float32)
        kernels.calls.ferrum_write_fp8_cache(new[:, :3], new[:, 3:], slots, *caches, *scales)
    else:
        kernels.calls.ferrum_write_cache(new[:, :3], new[:, 3:], slots, *caches)
    assert blocks.numpy().tobytes() == wanted.tobytes()


def aligned(problems, choices, experts, block_size=None):
    """In tables that `route` has sized, with no knowledge of the choices."""
    device = problems.device
    routing = packing.route(np.zeros_like(choices), experts, block_size).to(device.array)
    ids, scratch = device.array(choices, np.int32), device.empty(experts + 1, np.int32)
    problems.kernels.calls.ferrum_align_experts(ids, experts, *routing.flattened()[:4], scratch)
    return routing


@pytest.mark.parametrize(("tokens", "experts"), [(1, 8), (70, 5), (70, 128), (300, 60)])
def test_the_alignment_gives_each_expert_the_pairs_that_route_does(problems, tokens, experts):
    def pairs_by_expert(routing):
        (count,) = routing.padded_count
        owners = routing.expert_ids.repeat(routing.block_size)[:count]
        return sorted(p for p in zip(owners, routing.sorted_token_ids, strict=False) if p[0] >= 0)

    choices = problems.rng.integers(-1, experts, (tokens, 4))
    routing = aligned(problems, choices, experts).to(lambda table: table.numpy())
    assert pairs_by_expert(routing) == pairs_by_expert(packing.route(choices, experts))


def test_the_experts_product_takes_the_aligned_tables(problems):
    choices = np.array([[2, 0], [-1, 2], [1, 0]])
    problem = problems.experts(Format(), choices, 256, 128, block=8)
    problem.check(routing=aligned(problems, choices, experts=4, block_size=8))


@pytest.mark.parametrize("experts", [8, 60])
def test_logits_that_are_nan_still_choose_different_experts(kernels, device, experts):
    """As the padding of a captured batch may hold."""
    logits = device.array(np.full((2, experts), np.nan), np.float16)
    outputs = device.empty((2, 3), np.float32), device.empty((2, 3), np.int32)
    kernels.calls.ferrum_top_k_softmax(logits, *outputs, device.empty(logits.shape, np.float32))
    assert [each.numpy().tolist() for each in outputs] == [[[0, 0, 0]] * 2, [[0, 1, 2]] * 2]


def test_a_failed_launch_is_raised_with_cudas_status(emulated, cuda):
    x, weight, out = (cuda.zeros(shape, np.float16) for shape in ((1, 8), 8, (1, 8)))
    cuda.fail("cudaLaunchKernel", 719)
    with pytest.raises(RuntimeError, match="ferrum_rms_norm: cannot launch the kernel") as raised:
        emulated.kernels.calls.ferrum_rms_norm(x, weight, out)
    assert raised.value.status == 719


def test_a_caller_in_c_is_refused_an_unknown_type(emulated):
    call = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_int64] * 9)
    assert call(emulated.kernels.address("ferrum_sum_experts"))(2, *[0] * 8) == 1
    assert "T is 2; it must be at most 1" in emulated.kernels.take_error("vllm_routing")


def test_a_bundle_without_a_call_names_the_unit_to_add(cuda, ferrum_bundle, ferrum_public_key):
    partial = kbuild.load(
        kbuild.verify(ferrum_bundle, trust=ferrum_public_key, units="vllm_routing")
    )
    with pytest.raises(AttributeError, match="add `--unit vllm_decoder`"):
        _ = partial.calls.ferrum_rms_norm
    with pytest.raises(AttributeError, match="it has ferrum_"):
        _ = partial.calls.ferrum_layer_norm

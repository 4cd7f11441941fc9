"""The built-in exports as typed Python functions."""

import ctypes
import json

import pytest

from kbuild import _native
from kbuild.errors import BoundaryMismatch, KernelError
from kbuild.llm.ferrum import find_recipe
from tests.llm.operations.calls import valid_call


def test_the_loader_knows_exactly_the_exports_of_the_units_that_admission_offers():
    known = {operator: set(exports) for operator, exports in _native.signatures().items()}
    units = find_recipe("ferrum").units.values()
    assert known == {unit.operator: set(unit.exports) for unit in units if unit.variants}


@pytest.mark.units
def test_every_export_is_bound_with_its_number_of_arguments(kernels):
    signatures = {
        name: text for unit in _native.signatures().values() for name, text in unit.items()
    }
    assert set(kernels.exports) >= set(signatures)
    for name, text in signatures.items():
        count = 0 if text.endswith("()") else text.count(",") + 1
        with pytest.raises(BoundaryMismatch, match=f"{name}: expected {count} arguments, got 40"):
            kernels.function(name)(*[0] * 40)


@pytest.mark.units
def test_arguments_arrive_in_order_and_a_failure_has_its_status(kernels, recorder):
    repack = kernels.function("ferrum_vllm_gptq_marlin_repack")
    repack(2**40, None, 2**41, 32, 64, 4, 0, 0, 9)
    (launch,) = recorder.launches
    assert (launch.arguments, launch.stream) == ((2**40, 0, 2**41, 32, 64), 9)
    with pytest.raises(KernelError) as caught:
        repack(2**40, None, 2**41, 32, 64, 5, 0, 0, 9)
    assert (caught.value.export, caught.value.status) == ("ferrum_vllm_gptq_marlin_repack", 3)


@pytest.mark.units
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            (16, 32, 2**32 + 128, 128, None),
            "argument 3: expected an int of 32 bits, got 4294967424",
        ),
        ((16, 32, 128, 128.0, None), "argument 4: expected an int of 32 bits, got 128.0"),
        ((-16, "b", 128, 128, None), "argument 1: expected an address as an int, or None, got -16"),
    ],
)
def test_an_argument_of_another_c_type_is_refused(kernels, recorder, arguments, message):
    with pytest.raises(BoundaryMismatch) as caught:
        kernels.function("ferrum_block_fp8_group128_repack")(*arguments)
    assert str(caught.value) == message


@pytest.mark.units
def test_an_error_left_by_a_call_by_address_is_not_blamed_on_the_next(kernels, recorder):
    linear, arguments = valid_call("linear", kernels, recorder)
    ctypes.CFUNCTYPE(None, ctypes.c_void_p)(kernels.address("ferrum_marlin_mm"))(None)
    linear(**arguments)
    assert recorder.launch_count == 1


@pytest.mark.units
def test_the_profile_log_takes_a_path_and_labels(kernels, recorder, tmp_path, monkeypatch):
    monkeypatch.setenv("FERRUM_VLLM_MOE_LOG_CONFIG", "1")
    experts, arguments = valid_call("experts", kernels, recorder)
    log = tmp_path / "läuft.jsonl"
    kernels.set_profile(log, model="modèle", concurrency=3)
    experts(**arguments)
    kernels.clear_profile()
    experts(**arguments)
    line = json.loads(log.read_bytes())
    assert (line["model"], line["concurrency"], line["commit_sha"]) == ("modèle", 3, None)

"""What is linked, from which bytes, and what a refusal leaves behind."""

import contextlib
import ctypes
import gc
import importlib
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

import kbuild
from kbuild import _native, errors
from kbuild.targets.gpus import parse_driver, parse_gpu
from kbuild.targets.host import probe_host
from tests.llm.operations.calls import F16, int4
from tests.support.bundles import make_library

MARLIN = "ferrum.cuda.marlin"


def returning(value, unit="alpha", **options):
    return make_library(unit, [], source=f"int run(void) {{ return {value}; }}", **options)


def run(address):
    return ctypes.CFUNCTYPE(ctypes.c_int)(address)()


def sealed_files(unit):
    """The open descriptors of a unit's copies in memory."""
    found = set()
    for link in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):  # the listing's own descriptor
            if f"memfd:lib{unit}.so" in str(link.readlink()):
                found.add(link)
    return found


def is_loaded(unit):
    return bool(sealed_files(unit)) or f"lib{unit}.so" in Path("/proc/self/maps").read_text()


def marlin(signatures=None, source=None):
    """A unit in the built-in one's place."""
    signatures = _native.signatures()[MARLIN] if signatures is None else signatures
    exports = ["marlin_cuda_moe"] if source else ["marlin_cuda", "marlin_cuda_moe"]
    return make_library(
        "marlin", exports, operator=MARLIN, signatures=signatures, source=source or ""
    )


def test_the_exports_of_any_recipe_have_addresses(verified):
    kernels = kbuild.load(verified())
    assert (kernels.units, kernels.exports) == (("alpha", "beta"), ("alpha_run", "beta_run"))
    assert repr(kernels) == "<Kernels demo 1.0: alpha, beta>"
    assert run(kernels.address("beta_run")) == 42
    assert kernels.take_error("beta") is None


@pytest.mark.parametrize("name", ["absent", "malloc", "kbuild_alpha_descriptor"])
def test_only_a_verified_export_has_an_address(verified, name):
    with pytest.raises(errors.MissingExport, match=name):
        kbuild.load(verified()).address(name)


def test_an_export_of_two_units_needs_the_units_name(verified):
    kernels = kbuild.load(verified(alpha=returning(1), beta=returning(2, "beta")))
    assert [run(kernels.address("run", unit)) for unit in kernels.units] == [1, 2]
    with pytest.raises(errors.InvalidUsage, match="alpha and beta each export run"):
        kernels.address("run")
    with pytest.raises(errors.InvalidUsage, match="no unit gamma"):
        kernels.address("run", "gamma")


def test_a_built_in_unit_that_the_bundle_lacks_is_named(verified):
    kernels = kbuild.load(verified(alpha=make_library("alpha", ["marlin_cuda"])))
    with pytest.raises(errors.MissingArtifact, match="--unit vllm_marlin"):
        kernels.linear_sizes(int4(), 1)
    with pytest.raises(errors.MissingArtifact, match="--unit marlin"):
        kernels.function("marlin_cuda")
    with pytest.raises(errors.InvalidUsage, match="no built-in export"):
        kernels.function("alpha_run")


@pytest.mark.parametrize("link", [kbuild.load, _native.LinkedBundle])
def test_nothing_but_a_verified_bundle_is_linked(verified, tmp_path, link):
    real = verified(unlinked=make_library("unlinked"))
    for impostor in (tmp_path / "demo", list(real), SimpleNamespace(name="demo", version="1.0")):
        with pytest.raises(TypeError, match=r"only what kbuild\.verify\(\) returns"):
            link(impostor)
    assert not is_loaded("unlinked")


def test_the_bytes_that_were_hashed_are_the_bytes_that_run(verified, tmp_path):
    bundle = verified(swapped=returning(1, "swapped"))
    (tmp_path / "demo" / "libswapped.so").write_bytes(returning(2, "swapped"))
    assert run(kbuild.load(bundle).address("run")) == 1
    (copy,) = sealed_files("swapped")
    with pytest.raises(PermissionError), copy.open("r+b", buffering=0) as file:
        file.write(b"x")


def test_two_releases_of_a_unit_keep_their_own_code(verified):
    old = kbuild.load(verified("old", alpha=returning(1)))
    new = kbuild.load(verified("new", alpha=returning(2)))
    assert [run(kernels.address("run")) for kernels in (old, new)] == [1, 2]


def test_a_descriptor_number_that_another_library_once_had_is_not_reused(verified):
    bundle = verified(alpha=returning(2))
    file = os.memfd_create("stranger")
    os.write(file, returning(1))
    stranger = ctypes.CDLL(f"/proc/self/fd/{file}")
    os.close(file)
    assert (stranger.run(), run(kbuild.load(bundle).address("run"))) == (1, 2)


def test_a_verified_bundle_loads_once_even_from_many_threads(verified):
    bundle = verified()
    with ThreadPoolExecutor(4) as pool:
        attempts = [pool.submit(kbuild.load, bundle) for _ in range(4)]
    kinds = sorted(type(attempt.exception() or attempt.result()).__name__ for attempt in attempts)
    assert kinds == ["AlreadyMaterialized"] * 3 + ["Kernels"]


def test_kernels_outlive_what_loaded_them(verified):
    kernels = kbuild.load(verified(marlin=marlin()))
    address, function = kernels.address("marlin_cuda"), kernels.function("marlin_cuda")
    del kernels
    gc.collect()
    assert run(address) == 42
    with pytest.raises(errors.KernelError) as caught:
        function(*[0] * 16)
    assert caught.value.status == 42


def test_a_failure_halfway_releases_everything_and_can_be_retried(verified, tmp_path):
    source = "int comes_later(void); int run(void) { return comes_later(); }"
    bundle = verified(early=make_library("early"), late=make_library("late", [], source=source))
    with pytest.raises(errors.LoadFailed, match=r"liblate\.so.*comes_later"):
        kbuild.load(bundle)
    assert not is_loaded("early")
    assert not is_loaded("late")

    provider = tmp_path / "libprovider.so"
    provider.write_bytes(make_library("provider", ["comes_later"]))
    ctypes.CDLL(str(provider), os.RTLD_GLOBAL)
    assert run(kbuild.load(bundle).address("run")) == 42
    assert is_loaded("early")


@pytest.mark.parametrize(
    ("descriptor", "error"),
    [
        ('{sizeof(KbuildDescriptor), 1, "other.cuda.unit", take_error}', errors.FragmentMismatch),
        ('{sizeof(KbuildDescriptor), 2, "demo.cuda.odd", take_error}', errors.ArtifactMismatch),
        ('{8, 1, "demo.cuda.odd", take_error}', errors.ArtifactMismatch),
    ],
)
def test_a_running_unit_must_agree_with_its_manifest(verified, descriptor, error):
    source = f"""const KbuildDescriptor* kbuild_odd_descriptor(void) {{
        static const KbuildDescriptor descriptor = {descriptor}; return &descriptor; }}"""
    bundle = verified(odd=make_library("odd", entry="unused_entry", source=source))
    with pytest.raises(error):
        kbuild.load(bundle)
    assert not is_loaded("odd")


@pytest.mark.parametrize(
    ("recorded", "actual"),
    [({"marlin_cuda": "int(void*)"}, "int(void*)"), ({}, "no recorded signature")],
)
def test_a_signature_that_is_not_the_loaders_refuses_the_load(verified, recorded, actual):
    bundle = verified(first=make_library("first"), marlin=marlin(recorded))
    with pytest.raises(errors.BoundaryMismatch) as caught:
        kbuild.load(bundle)
    assert caught.value.argument == "marlin_cuda"
    assert caught.value.expected.startswith("int(const void*, const void*, void*")
    assert caught.value.actual.startswith(actual)
    assert not is_loaded("first")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"gpus": (parse_gpu("7.5"), parse_gpu("7.0")), "driver": parse_driver("13.0")}, r"7\.?5"),
        ({"provided": {"GLIBC": "2.1"}}, "GLIBC|glibc"),
    ],
)
def test_the_machine_is_checked_before_the_link(verified, monkeypatch, changes, message):
    source = "int getpid(void); int run(void) { return getpid(); }"
    bundle = verified(picky=make_library("picky", [], source=source))
    host = probe_host().__replace__(**changes)
    monkeypatch.setattr("kbuild.runtime.linking.probe_host", lambda: host)
    with pytest.raises(errors.UnsupportedTarget, match=message):
        kbuild.load(bundle)
    assert not is_loaded("picky")


def test_the_installed_bundle_loads_once_and_a_refusal_is_not_remembered(verified, monkeypatch):
    module, answers = importlib.import_module("kbuild.api.load"), [verified(), None]

    def verify_installed():
        if answer := answers.pop():
            return answer
        raise errors.BadSignature("not this time")

    monkeypatch.setattr(module, "verify", verify_installed)
    try:
        with pytest.raises(errors.BadSignature):
            kbuild.load()
        assert kbuild.load() is kbuild.load()
    finally:
        module._installed.cache_clear()


def test_an_export_runs_without_the_gil(verified, cuda):
    source = "int PyGILState_Check(void); int marlin_cuda(void) { return PyGILState_Check(); }"
    kernels = kbuild.load(verified(marlin=marlin(source=source)))
    assert ctypes.PYFUNCTYPE(ctypes.c_int)(kernels.address("marlin_cuda"))() == 1

    # With the GIL held, the status of 1 would raise.
    weight = int4().to(cuda.array)
    workspace, _ = kernels.classic_sizes(weight).allocate(cuda.array)
    a, out = cuda.zeros((1, weight.k), F16), cuda.zeros((1, weight.n), F16)
    assert kernels.classic_linear(a, weight, out, workspace) is out
    assert kernels.function("marlin_cuda")(*[0] * 16) is None

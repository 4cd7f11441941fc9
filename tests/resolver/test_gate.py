"""Will it run? The answer comes from the binary, before anything is linked."""

import os
import shutil

import pytest

import kbuild
from kbuild.resolver.request import Request
from kbuild.resolver.targets import check_host
from kbuild.resolver.verify import verify_bundle
from kbuild.runtime import linking
from kbuild.targets.gpus import parse_driver, parse_gpu
from kbuild.targets.host import Host
from kbuild.trust.choice import trusted_keys
from tests.support.bundles import edit_manifest, make_bundle, make_library
from tests.support.fatbins import container, cubin, data_statement, entry, link_library, wrap

MACHINE = os.uname().machine


@pytest.fixture
def verify(tmp_path, key):
    def run(units, **asked):
        return kbuild.verify(make_bundle(tmp_path / "b", key, **units), trust=key.public, **asked)

    return run


def unit(name, *images, **options):
    return {name: make_library(name, containers=[container(*images, **options)])}


def test_sass_alone_does_not_reach_a_later_generation(verify):
    units = unit("alpha", "sm_80", "sm_90a")
    assert "alpha" in verify(units, gpus=["A100", "sm_90"])
    with pytest.raises(kbuild.UnsupportedTarget, match=r"sm_100.*rebuild with 10\.0"):
        verify(units, gpus=["10.0"])


def test_the_refusal_names_the_unit_and_the_gpu(verify):
    with pytest.raises(kbuild.UnsupportedTarget) as refusal:
        verify(unit("a", "sm_75", "sm_80") | unit("b", "sm_80"), gpus=["8.6", "7.5"])
    assert (refusal.value.unit, refusal.value.target) == ("b", "sm_75")


def test_the_binary_decides_and_not_a_signed_manifest(bundle, key):
    edit_manifest(bundle, key, containers=[{"images": [{"kind": "sass", "arch": "sm_70"}]}])
    with pytest.raises(kbuild.ArtifactMismatch, match="claim sm_70, which the binary lacks"):
        kbuild.verify(bundle, trust=key.public, gpus=["7.0"])


def test_ptx_newer_than_the_driver_matters_only_where_it_is_needed(verify):
    units = unit("alpha", "sm_80", "compute_80", toolkit=(12, 9), ptx_version=(8, 8))
    assert "alpha" in verify(units, gpus="8.6", driver="12.8")
    with pytest.raises(kbuild.UnsupportedTarget, match=r"CUDA 12\.9.*CUDA 12\.8"):
        verify(units, gpus="9.0", driver="570.133.20")


def test_no_jit_refuses_what_only_ptx_reaches(verify):
    units = unit("alpha", "sm_80", "compute_80")
    assert "alpha" in verify(units, gpus="H100")
    assert "alpha" in verify(units, gpus="A100", no_jit=True)
    with pytest.raises(kbuild.UnsupportedTarget, match="without JIT"):
        verify(units, gpus="H100", no_jit=True)


def test_a_unit_that_runs_only_in_part_is_refused(verify):
    library = make_library(containers=[container("sm_80", "sm_90"), container("sm_90a")])
    with pytest.raises(kbuild.UnsupportedTarget, match="1 of 2 containers"):
        verify({"alpha": library}, gpus="A100")


def test_a_torch_symbol_is_reported_as_that_and_not_as_an_architecture(verify):
    source = "void _ZN3c105ErrorD1Ev(void); void alpha_run(void) { _ZN3c105ErrorD1Ev(); }"
    with pytest.raises(kbuild.UnsupportedTarget, match="needs torch") as refusal:
        verify({"alpha": make_library("alpha", [], source=source)}, gpus="T4")
    assert "sm_75" not in str(refusal.value)


def test_a_needed_libtorch_is_reported(verify, tmp_path):
    torch = link_library(tmp_path / "libtorch.so", flags=["-Wl,-soname,libtorch.so"])
    with pytest.raises(kbuild.UnsupportedTarget, match=r"needs torch \(libtorch\.so"):
        verify({"alpha": make_library(flags=("-Wl,--no-as-needed", str(torch)))})


@pytest.mark.parametrize(
    ("floor", "enough", "too_old"),
    [("GLIBC_2.32", "2.36", "2.4"), ("GLIBCXX_3.4.30", "3.4.30", "3.4.9")],
)
def test_a_host_below_a_floor_is_named(verify, tmp_path, floor, enough, too_old):
    (tmp_path / "versions").write_text(f"{floor} {{ demo; }};")
    flags = [f"-Wl,--version-script={tmp_path}/versions", "-Wl,-soname,libnew.so"]
    provider = link_library(tmp_path / "libnew.so", flags=flags)
    source = "void demo(void); void alpha_run(void) { demo(); }"
    verified = verify({"alpha": make_library("alpha", [], source=source, flags=(str(provider),))})
    family = floor.partition("_")[0]

    check_host(verified, Host(MACHINE, provided={family: enough}))
    with pytest.raises(kbuild.UnsupportedTarget, match=f"{floor}.*{family}_{too_old}"):
        check_host(verified, Host(MACHINE, provided={family: too_old}))


@pytest.mark.parametrize(
    ("host", "says"),
    [
        (Host(MACHINE, (parse_gpu("T4"), parse_gpu("V100")), parse_driver("13.0")), "T4"),
        (Host(MACHINE, (parse_gpu("A100"),), parse_driver("570.26")), "CUDA 12.8"),
        (Host("s390x"), "s390x"),
    ],
    ids=["every GPU", "the driver", "the processor"],
)
def test_load_refuses_this_machine_before_it_links(bundle, key, tripwire, monkeypatch, host, says):
    verified = kbuild.verify(bundle, trust=key.public)
    monkeypatch.setattr(linking, "probe_host", lambda: host)
    with pytest.raises(kbuild.UnsupportedTarget, match=says):
        kbuild.load(verified)
    assert not tripwire.exists()

    monkeypatch.setattr(linking, "probe_host", lambda: Host(MACHINE))  # no driver at all
    kbuild.load(verified)
    assert tripwire.exists()


def test_every_gpu_that_fails_is_reported(cli, bundle, key):
    gpus = ("--gpu=T4", "--gpu=A100", "--gpu=V100", "--gpu=T4")
    errors = cli("verify", bundle, "--trust", key.public, *gpus, "--json").json["errors"]
    assert [(error["unit"], error["target"].split()[0]) for error in errors] == [
        (unit, gpu) for unit in ("alpha", "beta") for gpu in ("T4", "V100")
    ]


@pytest.mark.skipif(MACHINE == "aarch64", reason="the factory's units suit a Jetson here")
@pytest.mark.parametrize("containers", [None, []])
def test_a_jetson_needs_a_unit_for_arm(verify, containers):
    with pytest.raises(kbuild.UnsupportedTarget, match=f"built for {MACHINE}.*aarch64"):
        verify({"alpha": make_library(containers=containers)}, gpus="Orin")


def test_a_library_that_dlopen_refuses_is_no_unit(verify):
    with pytest.raises(kbuild.ArtifactMismatch, match="dlopen"):
        verify({"alpha": make_library(flags=("-Wl,-z,nodlopen",))})


def test_embedded_code_decides_though_no_manifest_lists_it(verify):
    units = {"alpha": make_library(containers=[], source=data_statement(cubin(["k"], (13, 0))))}
    verified = verify(units, gpus="A100")
    assert verified["alpha"].manifest.containers == ()
    with pytest.raises(kbuild.UnsupportedTarget, match="no embedded image runs on sm_90"):
        verify(units, gpus="H100")
    with pytest.raises(kbuild.UnsupportedTarget, match="no embedded image runs on sm_90"):
        check_host(verified, Host(MACHINE, (parse_gpu("H100"),)))


def test_a_unit_with_an_embedded_extra_for_another_gpu_still_links(verify):
    units = {"alpha": make_library(source=data_statement(cubin(["k"], (13, 0), 90)))}
    check_host(verify(units), Host(MACHINE, (parse_gpu("A100"),)))
    with pytest.raises(kbuild.UnsupportedTarget, match="1 of 2 containers"):
        verify(units, gpus="A100")


def test_code_that_was_not_read_gets_no_plain_yes(verify):
    opaque = wrap(entry("lto_80", b"opaque"))
    with pytest.raises(kbuild.UnsupportedTarget, match="none of its GPU code can be read"):
        verify({"alpha": make_library(containers=[opaque])}, gpus="A100")
    beside = make_library(containers=[opaque, container("sm_80")])
    (warning,) = verify({"alpha": beside}, gpus=["A100", "A10"]).warnings
    assert "not judged" in warning


def test_a_kernel_with_no_body_for_a_gpu_is_named(cli, tmp_path, key):
    hollow = entry("compute_80", b".entry _Z4gemmv() { ret; }", (9, 0))
    code = wrap(hollow, entry("sm_90", cubin(["_Z4gemmv"], (13, 0))))
    bundle = make_bundle(tmp_path / "b", key, alpha=make_library(containers=[code]))
    asked = ("verify", bundle, "--trust", key.public, "--gpu=H100", "--gpu=B200")
    warning = "on B200 (sm_100), these kernels of alpha have an empty body: gemm()"
    assert cli(*asked, "--json").json["warnings"] == [warning]
    assert f"warning: {warning}\n" in cli(*asked).stdout


def test_a_wheel_is_held_to_the_tags_in_its_name(wheel, key):
    def renamed(tag):
        return shutil.copy(wheel, wheel.with_name(f"{wheel.name.rpartition('-')[0]}-{tag}.whl"))

    assert kbuild.verify(wheel, trust=key.public).warnings == ()
    with pytest.raises(kbuild.UnsupportedTarget, match="installs only on linux_s390x"):
        kbuild.verify(renamed("linux_s390x"), trust=key.public)


def test_a_tag_below_a_units_floor_is_pointed_out(tmp_path, key):
    source = (
        "int getentropy(void*, unsigned long); int alpha_run(void) { return getentropy(0, 0); }"
    )
    bundle = make_bundle(tmp_path / "b", key, alpha=make_library("alpha", [], source=source))
    request = Request(platforms=(f"manylinux2014_{MACHINE}",))
    (warning,) = verify_bundle(bundle, trusted_keys(key.public), request).warnings
    assert "GLIBC_2.25" in warning

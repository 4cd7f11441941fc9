"""`kbuild wheel`: a bundle under its author's own name."""

import base64
import csv
import hashlib
import re
import runpy
import subprocess
import sys
import threading
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import kbuild
from kbuild.binary import limits
from kbuild.bundle.wheels.tags import policies
from kbuild.files.sets import MAX_DEPTH
from tests.support.bundles import (
    make_bundle,
    make_library,
    make_library_needing,
    read_members,
    sign_as_it_is,
)
from tests.support.faults import DIST_INFO, RECORD


def unpacked(wheel, site):
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)
    return runpy.run_path(str(site / "demo_kernels" / "__init__.py"))


@pytest.mark.slow
def test_pip_installs_it_and_its_kernels_run(wheel, tmp_path):
    pip = [sys.executable, "-m", "pip", "install", "--no-index", "--no-deps", "--quiet"]
    subprocess.run([*pip, "--target", tmp_path / "site", wheel], check=True)
    program = (
        "import ctypes, demo_kernels as k; assert k.load() is k.load(); "
        "print(ctypes.CFUNCTYPE(ctypes.c_int)(k.load().address('beta_run'))())"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path / "site") == b"42\n"
    )


def test_its_load_verifies_first(wheel, tmp_path, tripwire):
    module = unpacked(wheel, tmp_path / "site")
    with (module["BUNDLE"] / "libbeta.so").open("ab") as library:
        library.write(b"\0")
    with pytest.raises(kbuild.ArtifactMismatch, match="libbeta"):
        module["load"]()
    assert not tripwire.exists()


def test_first_loads_from_several_threads_get_one_object(wheel, tmp_path):
    load, start = unpacked(wheel, tmp_path / "site")["load"], threading.Barrier(8)
    with ThreadPoolExecutor(8) as pool:
        loaded = list(pool.map(lambda _: (start.wait(), load())[1], range(8)))
    assert all(each is load() for each in loaded)


def test_named_keys_override_the_packages_own(wheel, other_key, tmp_path, monkeypatch):
    module = unpacked(wheel, tmp_path / "site")
    assert module["verify"](gpus="A100").name == "demo"
    with pytest.raises(kbuild.BadSignature):
        module["verify"](trust=other_key.public)
    monkeypatch.setenv("KBUILD_TRUST", str(other_key.public))
    with pytest.raises(kbuild.BadSignature):
        module["load"]()


def test_record_lists_every_member(wheel):
    def row(name, data):
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
        return [name, "", ""] if name == RECORD else [name, f"sha256={digest}", str(len(data))]

    members = read_members(wheel)
    rows = csv.reader(members[RECORD].decode().splitlines())
    assert sorted(rows) == sorted(row(*member) for member in members.items())


def test_the_same_bundle_and_key_give_the_same_wheel(make_wheel, bundle, wheel, key, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 1e9)
    again = make_wheel(bundle, "--key", key.private, "--json").json["wheel"]
    assert Path(again).read_bytes() == wheel.read_bytes()


def test_an_unsigned_wheel_works_only_once_it_is_signed(cli, make_wheel, bundle, wheel, key):
    sign_as_it_is(bundle, None)
    assert make_wheel(bundle, "--key", key.private, "--json").kinds == ["BadSignature"]
    unsigned = Path(make_wheel(bundle, "--unsigned", "--json").json["wheel"])

    assert cli("verify", unsigned, "--trust", key.public, "--json").kinds == ["BadSignature"]
    with pytest.raises(kbuild.BadSignature, match="unsigned"):
        unpacked(unsigned, bundle.parent / "before")["load"]()
    cli("sign", unsigned, "--key", key.private)
    assert cli("verify", unsigned, "--trust", key.public).status == 0
    assert unpacked(unsigned, bundle.parent / "after")["load"]().units == ("alpha", "beta")


def test_a_bundle_of_another_signer_must_be_trusted(make_wheel, bundle, key, other_key):
    assert make_wheel(bundle, "--key", other_key.private, "--json").kinds == ["BadSignature"]
    assert make_wheel(bundle, "--key", other_key.private, "--trust", key.public).status == 0


def test_no_wheel_is_made_that_could_never_load(make_wheel, key, tmp_path):
    bundle = make_bundle(tmp_path / "b", key, alpha=make_library(source="int state;"))
    assert make_wheel(bundle, "--key", key.private, "--json").kinds == ["UnexpectedExport"]


def test_no_wheel_is_made_of_a_unit_that_needs_torch(make_wheel, key, tmp_path):
    bundle = make_bundle(tmp_path / "b", key, alpha=make_library_needing(tmp_path, "libtorch.so"))
    assert make_wheel(bundle, "--key", key.private, "--json").kinds == ["UnsupportedTarget"]


@pytest.mark.parametrize("sizes", [[2 << 20], [1 << 20] * 12], ids=["a member", "all together"])
def test_what_packs_like_a_bomb_gives_a_wheel_that_verifies(
    cli, make_wheel, key, other_key, tmp_path, monkeypatch, sizes
):
    monkeypatch.setattr(limits, "EXPANSION_FREE_BYTES", 1 << 20)
    files = {f"include/{index}.h": b" " * size for index, size in enumerate(sizes)}
    bundle = make_bundle(tmp_path / "b", key, files=files)

    wheel = make_wheel(bundle, "--key", key.private, "--json").json["wheel"]
    assert "alpha" in kbuild.verify(wheel, trust=key.public)
    cli("sign", wheel, "--key", other_key.private)
    assert "alpha" in kbuild.verify(wheel, trust=other_key.public)
    with zipfile.ZipFile(wheel) as archive:
        stored = [each for each in archive.infolist() if each.compress_type == zipfile.ZIP_STORED]
    assert [each.file_size for each in stored] == sizes


def test_the_deepest_header_of_a_bundle_fits_in_a_wheel(make_wheel, key, tmp_path):
    deepest = "/".join(["include", *"d" * (MAX_DEPTH - 1)])
    bundle = make_bundle(tmp_path / "b", key, files={deepest: b""})
    wheel = make_wheel(bundle, "--key", key.private, "--json").json["wheel"]
    assert "alpha" in kbuild.verify(wheel, trust=key.public)


def test_a_wheel_that_could_not_be_read_is_not_written(make_wheel, key, tmp_path):
    bundle = make_bundle(tmp_path / "b", key, files={"include/back\\slash.h": b""})
    assert "slash.h" in make_wheel(bundle, "--key", key.private).stderr
    assert not any((tmp_path / "dist").iterdir())


def test_metadata_has_the_name_version_and_dependencies(make_wheel, bundle):
    flags = ("--unsigned", "--version", "v1.0", "--requires", "nvidia-cublas >= 13", "--json")
    metadata = read_members(make_wheel(bundle, *flags).json["wheel"])[f"{DIST_INFO}/METADATA"]
    wanted = {"Name: demo-kernels", "Version: 1.0", "Requires-Dist: nvidia-cublas>=13"}
    assert wanted <= set(metadata.decode().splitlines())


@pytest.mark.parametrize(
    "flags",
    [
        *(("--name", name) for name in ("kbuild", "class", "json", "../up", "3d", "a\nb", "")),
        ("--version", "nightly"),
        ("--requires", "a\nRequires-Dist: b"),
        ("--key", "k.pem"),
    ],
)
def test_what_pip_or_python_could_not_take_is_wrong_usage(make_wheel, bundle, tmp_path, flags):
    assert make_wheel(bundle, "--unsigned", *flags).status == 2
    assert not (tmp_path / "dist").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("call", "flags"),
    [
        ("clock_gettime", ()),
        ("pthread_create", ()),
        ("_ZNSt7__cxx1119basic_ostringstreamIcSt11char_traitsIcESaIcEEC1Ev", ("-lstdc++",)),
    ],
    ids=["old glibc", "newer glibc", "libstdc++"],
)
def test_auditwheel_gives_the_same_platform_tag(make_wheel, toolkit_root, tmp_path, call, flags):
    source = f'void used(void) __asm__("{call}"); void alpha_run(void) {{ used(); }}'
    runtime = ("-Wl,--no-as-needed", str(toolkit_root / "lib" / "libcudart.so.13"))
    library = make_library("alpha", [], source=source, flags=(*flags, *runtime))
    bundle = make_bundle(tmp_path / "b", None, alpha=library)
    wheel = Path(make_wheel(bundle, "--unsigned", "--json").json["wheel"])

    repair = ["repair", "--patcher", "none", "--exclude", "libcudart.so.13", wheel]
    subprocess.run([sys.executable, "-m", "auditwheel", *repair], cwd=tmp_path, check=True)

    [repaired] = (tmp_path / "wheelhouse").iterdir()
    assert re.findall(r"manylinux_\w+", repaired.name) == re.findall(r"manylinux_\w+", wheel.name)


@pytest.mark.parametrize(
    ("soname", "tag"),
    [("libcublas.so.13", "manylinux"), ("libnvidia-ml.so.1", "manylinux"), ("libx.so", "linux")],
)
def test_only_cudas_libraries_may_lie_outside_a_manylinux_wheel(make_wheel, tmp_path, soname, tag):
    bundle = make_bundle(tmp_path / "b", None, alpha=make_library_needing(tmp_path, soname))
    assert f"-none-{tag}_" in make_wheel(bundle, "--unsigned", "--json").json["wheel"]


@pytest.mark.parametrize("machine", ["x86_64", "aarch64"])
def test_the_policies_are_read_from_auditwheel(machine):
    read = policies(machine)
    assert list(read) == sorted(read, key=lambda glibc: int(glibc.removeprefix("2_")))
    assert read["2_28"] == {
        "GLIBC": "2.28",
        "GLIBCXX": "3.4.24",
        "CXXABI": "1.3.11",
        "GCC": "7.0.0",
    }


def test_a_wheel_answers_for_its_own_name_and_version(make_wheel, bundle, key, cli):
    made = make_wheel(bundle, "--key", key.private, "--version", "2.0", "--json")
    wheel = Path(made.json["wheel"])

    def verify(path, *flags):
        return cli("verify", path, "--trust", key.public, *flags, "--json")

    assert verify(wheel).json["wheel"] == {"name": "demo_kernels", "version": "2.0"}
    for release, status in (("Demo-Kernels==2.0", 0), ("demo==1.0", 0), ("demo-kernels==1.0", 1)):
        assert verify(wheel, "--expect", release).status == status
    renamed = wheel.rename(wheel.with_name(wheel.name.replace("2.0", "3.0", 1)))
    assert verify(renamed).kinds == ["ArtifactMismatch"]

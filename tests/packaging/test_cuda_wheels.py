"""A wheel's ties to NVIDIA's wheels, and C programs that link through the .pc file."""

import importlib.metadata
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import kbuild
from kbuild.bundle.wheels.cuda_wheels import wheel_of
from kbuild.trust.choice import development_key
from tests.support import wheels
from tests.support.bundles import (
    Key,
    make_bundle,
    make_library_needing,
    make_stand_in,
    read_members,
)
from tests.support.faults import DIST_INFO
from tests.support.programs import run

AWKWARD = "os=linux,cuda=13 två #1"
KBUILD = f"kbuild>={importlib.metadata.version('kbuild')}"


@pytest.fixture
def needing(tmp_path):
    def make(*sonames, signer=None):
        library = make_library_needing(tmp_path / "link", *sonames)
        return make_bundle(tmp_path / "bundle", signer, alpha=library)

    return make


def requirements(made):
    lines = read_members(made.json["wheel"])[f"{DIST_INFO}/METADATA"].decode().splitlines()
    return {Requirement(line.split(": ")[1]) for line in lines if line.startswith("Requires-Dist")}


def install(made, site):
    with zipfile.ZipFile(made.json["wheel"]) as wheel:
        wheel.extractall(site)
    return site / "demo_kernels/_bundle"


def run_a_c_program(bundle, folder):
    (folder / "main.c").write_text("#include <demo.h>\nint main(void) { return alpha_run(); }")
    link = 'eval "gcc main.c $(pkg-config --cflags --libs demo)"'
    run("sh", "-c", link, cwd=folder, PKG_CONFIG_PATH=bundle)
    run(folder / "a.out", status=42, LD_LIBRARY_PATH="")


@pytest.mark.parametrize(
    ("sonames", "wanted"),
    [
        ("libcublas.so.13 libcublasLt.so.13", "nvidia-cublas>=13,<14"),
        ("libcufft.so.12", "nvidia-cufft>=12,<13"),
        ("libcufft.so.11", "nvidia-cufft-cu12>=11,<12"),
        ("libcurand.so.10 libcudart.so.13", "nvidia-curand>=10,<11 nvidia-cuda-runtime>=13,<14"),
        (
            "libcurand.so.10 libcudnn.so.9 libcudart.so.12",
            "nvidia-curand-cu12>=10,<11 nvidia-cudnn-cu12>=9,<10 nvidia-cuda-runtime-cu12>=12,<13",
        ),
        ("libcufile.so.0 libnvJitLink.so.13", "nvidia-cufile>=1,<2 nvidia-nvjitlink>=13,<14"),
        ("libcuda.so.1 libnvidia-ml.so.1 libz.so.1", ""),
    ],
)
def test_a_wheel_requires_the_cuda_libraries_that_it_links(make_wheel, needing, sonames, wanted):
    made = make_wheel(needing(*sonames.split()), "--unsigned", "--json")
    assert requirements(made) == set(map(Requirement, [KBUILD, *wanted.split()]))


def test_the_authors_word_replaces_ours_and_is_asked_for_where_we_have_none(make_wheel, needing):
    bundle = needing("libcublas.so.13", "libcufft.so.10")
    refused = make_wheel(bundle, "--unsigned")
    assert (refused.status, "libcufft.so.10" in refused.stderr) == (2, True)

    given = ["NVIDIA_cublas>=13.1", "nvidia-cufft-cu11"]
    made = make_wheel(bundle, "--unsigned", "--json", *(f"--requires={each}" for each in given))
    assert requirements(made) == set(map(Requirement, [KBUILD, *given]))


def test_the_table_agrees_with_published_wheels():
    runtime = importlib.metadata.distribution("nvidia-cuda-runtime")
    published = [(f"{runtime.name}=={runtime.version}", "nvidia/cu13/lib/libcudart.so.13")]
    assert published[0][1] in map(str, runtime.files)
    pins = (wheels.NVJPEG_12, wheels.NVJPEG_13, wheels.CURAND, wheels.NPP_FILTERS)
    for release, member in (*published, *((pin.requirement, pin.member) for pin in pins)):
        (project, version), file = release.split("=="), Path(member)
        wheel = wheel_of(file.name, None)
        assert (wheel.project, wheel.folder) == (project, str(file.parent))
        assert version in Requirement(wheel.requirement).specifier


@pytest.mark.parametrize("signed_by", ["nobody", "the development key", "the wheel's key"])
def test_a_c_program_finds_the_cuda_wheels_beside_an_installed_one(
    cli, make_wheel, needing, key, tmp_path, signed_by
):
    signers = {"the development key": Key(None, None, development_key()[0]), "the wheel's key": key}
    bundle = needing("libcudart.so.12", "libcublas.so.12", signer=signers.get(signed_by))
    if signed_by == "nobody":
        made = make_wheel(bundle, "--unsigned", "--json")
        cli("sign", made.json["wheel"], "--key", key.private)
    else:
        made = make_wheel(bundle, "--key", key.private, "--json")
    site = tmp_path / AWKWARD
    make_stand_in(site / "nvidia/cuda_runtime/lib", "libcudart.so.12")
    make_stand_in(site / "nvidia/cublas/lib", "libcublas.so.12")

    installed = install(made, site)

    assert "alpha" in kbuild.verify(installed, trust=key.public)
    run_a_c_program(installed, tmp_path)
    assert ".." not in (bundle / "demo.pc").read_text()


def test_another_publishers_signature_stays(make_wheel, needing, key, other_key, tmp_path):
    bundle = needing("libcudart.so.13", signer=other_key)
    made = make_wheel(bundle, "--key", key.private, "--trust", other_key.public, "--json")
    installed = install(made, tmp_path / "site")
    assert ".pc file stays" in made.stderr
    assert all("alpha" in kbuild.verify(installed, trust=each.public) for each in (key, other_key))


def test_a_c_program_links_a_bundle_in_an_awkward_folder(bundle, tmp_path):
    run_a_c_program(bundle.rename(tmp_path / AWKWARD), tmp_path)

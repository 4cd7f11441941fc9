"""The compiler that kbuild fetches, and when it takes which."""

import io
import multiprocessing
import os
import signal
import tomllib
import zipfile
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata

import pytest

import kbuild
from kbuild.builder.progress import Progress
from kbuild.builder.settings import read_settings
from kbuild.builder.toolchain import choice, wheels
from kbuild.builder.toolchain.wheels import PinnedRelease, fetched_toolkit, pinned_releases
from kbuild.errors import SourceUnavailable
from kbuild.locations import compilers_folder
from tests.conftest import SHARED_CACHE
from tests.support.hosts import add_kernel, call_in_a_process, with_glibc
from tests.support.index import empty_index, pip_config  # noqa: F401
from tests.support.programs import run
from tests.support.projects import ROOT, sha256

EXTRA = {
    "nvidia-cuda-cccl": "13.0.85",
    "nvidia-cuda-crt": "13.0.88",
    "nvidia-cuda-nvcc": "13.0.88",
    "nvidia-cuda-runtime": "13.0.96",
    "nvidia-nvvm": "13.0.88",
}


def wheel_of(name, text, mode):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        member = zipfile.ZipInfo(f"nvidia/cu13/{name}")
        member.external_attr = mode << 16
        archive.writestr(member, text)
    return buffer.getvalue()


@pytest.fixture
def index(empty_index):  # noqa: F811
    return empty_index


@pytest.fixture
def small(project, index, monkeypatch):
    """The only pinned release: two tiny wheels, which are toolkit enough for plain C."""
    files = {
        "tools-1-py3-none-any.whl": wheel_of("bin/nvcc", "#!/bin/sh\necho V13.0.1", 0o755),
        "headers-1-py3-none-any.whl": wheel_of(
            "include/cuda_runtime_api.h", "#define CUDART_VERSION 13000", 0o644
        ),
    }
    digests = {name: sha256(index.add(name, data).read_bytes()) for name, data in files.items()}
    release = PinnedRelease((13, 0), {os.uname().machine: digests})
    for module in (wheels, choice):
        monkeypatch.setattr(module, "pinned_releases", lambda: [release])
    return release


def fetch(release, vendored=None):
    return fetched_toolkit(release, vendored, Progress())


def downloads(index):
    return sum(path.endswith(".whl") for path in index.requests)


def test_builds_at_once_download_it_once(small, index):
    with ThreadPoolExecutor(3) as pool:
        (root,) = set(pool.map(fetch, [small] * 3))
    assert run(root / "bin/nvcc").stdout == "V13.0.1\n"
    assert not os.access(root / "include/cuda_runtime_api.h", os.X_OK)
    assert downloads(index) == 2


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_killed_fetch_leaves_nothing_that_is_used_or_stays(small):
    class Dying(Progress):
        def notice(self, text):
            if "headers" in text:
                os.kill(os.getpid(), signal.SIGKILL)

    child = multiprocessing.get_context("fork").Process(
        target=fetched_toolkit, args=(small, None, Dying())
    )
    child.start()
    child.join()
    assert child.exitcode == -signal.SIGKILL
    assert list(compilers_folder().rglob("nvcc"))
    assert not wheels.fetched_compilers()
    root = fetch(small)
    assert list(compilers_folder().iterdir()) == [root.parents[1]]


@pytest.mark.parametrize("damage", [os.unlink, lambda path: os.truncate(path, 0)])
def test_a_damaged_folder_is_replaced(small, damage):
    damage(fetch(small) / "bin/nvcc")
    assert run(fetch(small) / "bin/nvcc").stdout == "V13.0.1\n"


def test_a_wheel_with_other_bytes_leaves_nothing(small, index):
    index.add("headers-1-py3-none-any.whl", wheel_of("bin/nvcc", "other", 0o755))
    with pytest.raises(SourceUnavailable, match="but kbuild pins"):
        fetch(small)
    assert not list(compilers_folder().iterdir())


def test_cache_clear_lists_and_spares_it(small, index, cli):
    root = fetch(small)
    assert cli("cache", "clear", "--json").json["compilers"] == [str(root.parents[1])]
    assert fetch(small) == root
    assert downloads(index) == 2


def test_vendor_covers_it_and_sources_then_needs_no_network(small, index, project, cli, tmp_path):
    folder = tmp_path / "vendor"
    vendor = ["vendor", folder, "--recipe", project.recipe, "--json"]
    assert "--cuda adds one" in cli(*vendor).stderr  # the `build` extra is installed
    refused = cli("build", *project.arguments, "--cuda", "13.0", "--sources", folder)
    assert "`kbuild vendor --cuda 13.0`" in refused.stderr
    assert not index.requests

    assert list(cli(*vendor, "--cuda", "13.0").json["compiler"]) == ["tools", "headers"]
    index.requests.clear()
    assert (fetch(small, folder) / "bin/nvcc").is_file()
    assert not index.requests


def test_a_plan_downloads_nothing_and_needs_no_compiler(project, index, cli, monkeypatch):
    monkeypatch.setenv("CXX", "absent")
    assert kbuild.plan(project.recipe, cuda="13.2").name == "demo"
    assert not index.requests
    monkeypatch.setenv("KBUILD_CUDA", "12.9")
    refused = cli("plan")
    assert refused.status == 2
    assert "13.0 or 13.2, not '12.9'" in refused.stderr


def test_the_order_of_compilers(toolkit_root, tmp_path, monkeypatch):
    default, later = pinned_releases()

    def chosen(toolkit=None, cuda=None, glibc=(2, 41)):
        return choice.choose(read_settings(toolkit=toolkit, cuda=cuda).compiler, glibc)

    assert chosen(tmp_path, "13.2") == tmp_path
    assert chosen(cuda="13.0") == default
    assert chosen() == chosen(glibc=None) == toolkit_root
    assert chosen(glibc=(2, 42)) == later
    monkeypatch.setattr(choice, "installed_wheels", lambda: None)
    assert (chosen(), chosen(glibc=(2, 42))) == (default, later)
    monkeypatch.setenv("KBUILD_TOOLKIT", str(tmp_path))
    assert (chosen(), chosen(cuda="13.2")) == (tmp_path, later)


@pytest.mark.slow
def test_units_for_the_cpu_fetch_no_compiler_and_are_the_same_with_one(project, monkeypatch):
    with_toolkit = project.extend('device = "cpu"').digest()
    monkeypatch.setattr(choice, "installed_wheels", lambda: None)
    monkeypatch.setattr(choice, "fetched_toolkit", None)
    assert (project.digest(), project.call()) == (with_toolkit, 42)


@pytest.mark.parametrize(
    ("change", "release"),
    [
        ({}, (13, 0)),
        (dict.fromkeys(EXTRA, "13.1.80"), (13, 1)),
        ({"nvidia-cuda-runtime": "13.2.51"}, None),
        ({"nvidia-nvvm": "13.0.48"}, None),
        ({"nvidia-cuda-cccl": None}, None),
        ({"nvidia-cuda-nvcc": None}, None),
    ],
)
def test_only_a_whole_set_of_one_release_counts_as_installed(
    change, release, tmp_path, monkeypatch
):
    for name, version in (EXTRA | change).items():
        if version:
            (info := tmp_path / f"{name.replace('-', '_')}-{version}.dist-info").mkdir()
            (info / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
    (tmp_path / "nvidia/cu13/bin").mkdir(parents=True)
    (tmp_path / "nvidia/cu13/bin/nvcc").touch()
    with monkeypatch.context() as patch:
        patch.setattr("sys.path", [str(tmp_path)])
        found = wheels.installed_wheels()
    assert found == (release and (tmp_path / "nvidia/cu13", release))


def test_the_extra_and_the_default_release_pin_the_same_wheels():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    default = {file.name: file.version for file in pinned_releases()[0].files()}
    assert [f"{n}=={v}" for n, v in default.items()] == project["optional-dependencies"]["build"]
    assert default == {name: metadata.version(name) for name in default}
    for release in pinned_releases():
        x86, arm = ([n.split("-")[:2] for n in release.wheels[m]] for m in ("x86_64", "aarch64"))
        assert x86 == arm


@pytest.mark.nvcc
@pytest.mark.download
def test_on_a_new_glibc_the_real_13_2_is_fetched_unasked_and_builds(project, cli, monkeypatch):
    (SHARED_CACHE / "compilers").mkdir(parents=True, exist_ok=True)  # kept between runs
    compilers_folder().parent.mkdir()
    compilers_folder().symlink_to(SHARED_CACHE / "compilers")
    monkeypatch.setenv("CXX", str(with_glibc(project.folder, 42)))
    built = cli("build", *add_kernel(project).arguments)
    assert built.status == 0, built.stderr
    assert "since 13.0 fails on glibc 2.42. Its PTX needs CUDA 13.2 (driver 595)" in built.stderr
    assert "CUDA 13.2" in cli("inspect", project.out / "libanswer.so").stdout
    assert call_in_a_process(project) == 42

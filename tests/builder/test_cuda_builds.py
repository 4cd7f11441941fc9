"""Builds through nvcc: the same bytes everywhere, and a cache shared between machines."""

import os
import shutil
import subprocess
import sys

import pytest

import kbuild
from tests.support.programs import linked_copy, require_program
from tests.support.projects import ROOT, Project, contents
from tests.support.shared_cache import redis_server, sccache_server

pytestmark = pytest.mark.nvcc

# A kernel template that is instantiated in one file and launched from another.
TWO_FILES = {
    "include/fill.cuh": "template <int N> __global__ void fill(int* x);\n",
    "kernel.cu": "#include <fill.cuh>\n#include <cassert>\n"
    "template <int N> __global__ void fill(int* x) { assert(x); *x = N; }\n"
    "template __global__ void fill<1>(int*);\n",
    "launch.cu": '#include <fill.cuh>\nextern "C" void answer(int* x) { fill<1><<<1, 1>>>(x); }\n'
    "static_assert(__cplusplus > 201703L && EARLY == 7);\n",
    # Each of these would bring in the build's folder or a file's time.
    "private.cu": "#include <cuda/std/array>\nstatic __device__ int count;\n"
    "namespace { __global__ void k(int i) { count += cuda::std::array{1, 2}.at(i); } }\n"
    "__attribute__((constructor)) static void use() { static auto* volatile kept = k; }\n"
    "__attribute__((used)) static const char* stamp = __TIMESTAMP__ __FILE__;\n",
}


def example(folder, key):
    return Project(shutil.copytree(ROOT / "examples/saxpy", folder), key)


def test_a_bundle_has_the_same_bytes_wherever_it_is_built(project, toolkit_root, tmp_path):
    project.write(TWO_FILES).replace('"answer.c"', '"*.cu"')
    project.extend('defines.EARLY = 7\nflags = ["-std=c++20", "-UNDEBUG"]')
    manifest = project.build(arch="8.0 10.0f+PTX", jobs=2).verified["answer"].manifest
    assert set(map(str, manifest.images)) == {"sm_80", "sm_100f", "compute_100f"}

    odd = tmp_path / "mön dossier 東京"
    other = Project(shutil.copytree(project.folder, odd / "project"), project.key)
    shutil.rmtree(other.out)
    os.utime(other.folder / "private.cu", (10**9, 10**9))
    (odd / "tmp").mkdir()
    elsewhere = {"KBUILD_CACHE_DIR": odd / "cache", "TMPDIR": odd / "tmp", "HOME": odd}
    elsewhere |= {"TZ": "Asia/Tokyo", "USER": "other", "LOGNAME": "other"}
    options = ["--arch", "sm_100f+PTX,sm_80", "--jobs", "1"]
    options += ["--toolkit", linked_copy(toolkit_root, odd / "cuda")]
    command = [sys.executable, "-m", "kbuild", "build", *other.arguments, *options]
    subprocess.run(command, env=os.environ | elsewhere, umask=0o077, check=True)
    assert contents(other.out) == contents(project.out)
    for path in project.out.rglob("*.*"):
        assert os.fsencode(tmp_path) not in path.read_bytes()


def test_a_second_machine_compiles_nothing_through_sccache_and_redis(
    project, toolkit_root, tmp_path, monkeypatch
):
    require_program("redis-server")
    bundles, counts = [], []
    with redis_server() as redis:
        for name in ("first", "second"):
            with sccache_server(redis) as sccache:
                for variable, value in sccache.settings.items():
                    monkeypatch.setenv(variable, value)
                monkeypatch.setenv("KBUILD_CACHE_DIR", str(tmp_path / name / "cache"))
                checkout = example(tmp_path / name / "saxpy", project.key)
                toolkit = linked_copy(toolkit_root, tmp_path / name / "cuda")
                assert checkout.build(launcher="sccache", toolkit=toolkit).compiled
                bundles.append(contents(checkout.out))
                counts.append((sccache.counts("cache_hits"), sccache.counts("cache_misses")))
    (_, first_misses), (second_hits, second_misses) = counts
    assert {"PTX", "CUBIN"} <= first_misses.keys()
    assert (second_hits, second_misses) == (first_misses, {})
    assert bundles[0] == bundles[1]
    monkeypatch.setenv("KBUILD_CACHE_DIR", str(tmp_path / "no launcher"))
    assert checkout.build().compiled
    assert contents(checkout.out) == bundles[0]
    signatures = kbuild.verify(checkout.out, trust=project.key.public)["saxpy"].manifest.signatures
    assert signatures == {"demo_saxpy": "int(int, float, const float*, float*, struct*)"}

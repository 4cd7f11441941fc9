"""An edit of the example kernel and a rebuild, against nvcc alone on the same file."""

import shutil
import tomllib
from collections.abc import Iterator
from pathlib import Path

import tomli_w

from benchmarks.harness import KBUILD, ROOT, Context, Figure, cost_of
from kbuild.builder.toolchain import Toolchain

_ROUNDS = 7


def measure(context: Context) -> Iterator[Figure]:
    yield _edit(context, "the example", _copy(context, "plain"))

    folder = _copy(context, "cutlass")
    own, theirs = (
        tomllib.loads(path.read_text())
        for path in (folder / "kbuild.toml", ROOT / "examples/cutlass/kbuild.toml")
    )
    own["pins"], unit = theirs["pins"], own["units"]["saxpy"]
    unit["include_dirs"] = [*unit.get("include_dirs", ()), *theirs["units"]["gemm"]["include_dirs"]]
    (folder / "kbuild.toml").write_text(tomli_w.dumps(own))
    yield _edit(context, "with CUTLASS among its include folders", folder)


def _copy(context: Context, name: str) -> Path:
    return shutil.copytree(ROOT / "examples/saxpy", context.scratch / name)


def _edit(context: Context, name: str, folder: Path) -> Figure:
    source, toolkit = folder / "saxpy.cu", Toolchain().root
    build = [*KBUILD, "build", "--recipe", folder / "kbuild.toml", "--out", folder / "bundle"]
    build += ["--key", context.private_key]
    bare = [toolkit / "bin/nvcc", "-shared", "-O3", "-arch=sm_80", "-Xcompiler=-fPIC", source]
    bare += [f"-I{folder}/bundle/include", f"-L{toolkit}/lib", "-o", folder / "bare.so"]
    cache = {"KBUILD_CACHE_DIR": context.scratch / "cache"}
    cost_of(build, cache)
    ours, theirs = [], []
    for number in range(_ROUNDS):
        source.write_text(f"{source.read_text()}__device__ int edit_{number};\n")
        ours.append(cost_of(build, cache).wall)
        theirs.append(cost_of(bare).wall)
    method = f"{min(ours):.2f} s against {min(theirs):.2f} s, best of {_ROUNDS} in turns"
    return Figure(f"an edit, {name} / nvcc -shared", min(ours) / min(theirs), method, 1.5)

"""Each verdict of `kbuild inspect --env` on real environments, beside what importing gives."""

import json
import os
import re
import subprocess
from collections import Counter
from pathlib import Path

from benchmarks.harness import Context, Figure
from benchmarks.published import ADDITIONS, environment, scanned

# Each library in a process of its own, after torch: a module is imported, any other is opened.
_IMPORT = """
import importlib.machinery, importlib.util, json, os, sys, torch

def load(path, is_module):
    folder, file = os.path.split(path)
    if os.path.samefile(path, torch._C.__file__):  # imported above, which works only once
        return
    if not is_module:
        return torch.ops.load_library(path)
    spec = importlib.machinery.PathFinder.find_spec(file.partition(".")[0], [folder])
    if spec is None or spec.origin != path:
        raise ModuleNotFoundError(f"Python does not find {file}")
    importlib.util.module_from_spec(spec)

for path, is_module in json.load(sys.stdin):
    if not os.fork():
        try:
            load(path, is_module)
            failure = ""
        except (ImportError, OSError) as error:
            failure = str(error.__cause__ or error)
        print(json.dumps([path, failure]), flush=True)
        os._exit(0)
    os.wait()
"""
_NO_DEVICE = 100


def measure(context: Context) -> list[Figure]:
    return [_compare(environment(context, name), context.scratch) for name in ADDITIONS]


def _compare(prefix: Path, scratch: Path) -> Figure:
    reports = scanned(prefix)
    failures = _import_each(prefix, list(reports), _stand_in_driver(prefix, scratch))
    wrong = 0
    for path, report in reports.items():
        failure = failures.get(str(path), "the process ended")
        # The loader stops at the first thing that it misses, which must be among ours.
        named = any(one["name"] in failure for one in report["missing"])
        if "does not find" in failure:
            named = any(cause["kind"] == "python" for cause in report["causes"])
        if not (report["loads"] == "no" and named if failure else report["loads"] == "yes"):
            wrong += 1
            print(f"{path}: kbuild says {report['loads']}; importing: {failure or 'it loads'}")
    kinds = Counter(one["causes"][0]["kind"] if one["causes"] else "" for one in reports.values())
    loading = kinds.pop("", 0)
    method = f"of {len(reports)}: {loading} load; at fault in the rest: {dict(kinds)}"
    return Figure(f"verdicts that differ from the import, {prefix.name}", wrong, method, at_most=0)


def _import_each(prefix: Path, files: list[Path], driver: Path) -> dict[str, str]:
    done = subprocess.run(
        [prefix / "bin/python", "-B", "-c", _IMPORT],
        input=json.dumps([(str(file), _is_module(file)) for file in files]),
        env=os.environ | {"LD_LIBRARY_PATH": str(driver)},
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    return dict(json.loads(line) for line in done.stdout.splitlines() if line.startswith('["'))


def _is_module(file: Path) -> bool:
    symbols = subprocess.check_output(["nm", "-D", "--defined-only", file], text=True)
    return f" PyInit_{file.name.partition('.')[0]}\n" in symbols or ".cpython-" in file.name


def _stand_in_driver(prefix: Path, scratch: Path) -> Path:
    """Every function that cuda.h declares, each of which finds no device."""
    (header,) = prefix.glob("lib/python3*/site-packages/nvidia/cu13/include/cuda.h")
    declared = set(re.findall(r"\bcu[A-Z]\w+", header.read_text()))
    names = {name + suffix for name in declared for suffix in ("", "_ptds", "_ptsz")}
    source = "".join(f"int {name}(void) {{ return {_NO_DEVICE}; }}\n" for name in sorted(names))
    command = ["gcc", "-shared", "-fPIC", "-xc", "-", "-Wl,-soname,libcuda.so.1"]
    subprocess.run([*command, "-o", scratch / "libcuda.so.1"], input=source, text=True, check=True)
    return scratch

"""Runs benchmarks and prints each figure beside its target. Exits 1 if one is missed."""

import argparse
import subprocess
import sys
import tempfile
from importlib import import_module
from pathlib import Path

from benchmarks.harness import KBUILD, ROOT, Context, Figure
from kbuild.locations import cache_folder

USUAL = (
    *("cold_build", "edit_loop", "same_kernels", "scaling"),
    *("start_up", "verify_speed", "inspect_speed", "call_overhead", "declared_call"),
    *("packing_speed", "virtual_gpu", "virtual_kernels", "example_logits"),
)
ON_REQUEST = (
    "all_kernels",
    "gpu_kernels",
    "environment_scan",
    "environment_verdicts",
    "family_verdicts",
)
_NEED_THE_UNITS = ("verify_speed", "call_overhead", "virtual_kernels", "gpu_kernels")


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(USUAL + ON_REQUEST))
    parser.add_argument(
        "--upstream", action="store_true", help="add all_kernels, which takes 50 CPU-minutes"
    )
    options = parser.parse_args()
    if unknown := set(options.names).difference(USUAL, ON_REQUEST):
        parser.error(f"there is no benchmark {min(unknown)}")

    key, bundle = ROOT / "build/key.pem", ROOT / "build/bench-bundle"
    downloads = cache_folder().with_name(f"{cache_folder().name}-test-downloads")
    downloads.mkdir(parents=True, exist_ok=True)
    missed = False
    for name in [*(options.names or USUAL), *(["all_kernels"] if options.upstream else [])]:
        print(f"== {name}", flush=True)
        if name in _NEED_THE_UNITS:
            subprocess.run([*KBUILD, "build", "--key", key, "--out", bundle], check=True)
        with tempfile.TemporaryDirectory(prefix="kbuild-bench-") as scratch:
            public_key = key.with_suffix(".pub.pem")
            context = Context(Path(scratch), downloads, bundle, public_key, key)
            for figure in import_module(f"benchmarks.{name}").measure(context):
                print(_line(figure), flush=True)
                missed |= figure.missed
    return int(missed)


def _line(figure: Figure) -> str:
    bounds = (("at most", figure.at_most), ("at least", figure.at_least))
    target = "".join(f", target {word} {bound:.4g}" for word, bound in bounds if bound is not None)
    verdict = "MISSED " if figure.missed else ""
    return f"{verdict}{figure.name}: {figure.value:.3g}{target} ({figure.method})"


sys.exit(main())

"""Real environments for `inspect --env`: torch for CUDA 13, and published extensions beside it.

Some extensions are for another torch, CUDA or Python. The first use downloads about 6 GB.
"""

import json
import subprocess
import sys
from pathlib import Path

from benchmarks.harness import KBUILD, Context

_TORCH = ("torch==2.14.1", "torchvision==0.29.1")
_EXTENSIONS = (
    *("bitsandbytes==0.51.0", "sgl-kernel==0.3.21", "torchao==0.18.0"),
    *("torchaudio==2.9.1", "vllm==0.36.0", "xformers==0.0.33.post2"),
)
# With CUDA 12's libraries beside it, extensions for an older torch get as far as its symbols.
ADDITIONS = {
    "cuda13": (),
    "cuda12-too": ("nvidia-cuda-runtime-cu12", "nvidia-cuda-nvrtc-cu12", "nvidia-cublas-cu12"),
}


def environment(context: Context, name: str) -> Path:
    prefix = context.downloads / "environments" / name
    if not (prefix / "complete").exists():
        subprocess.run([sys.executable, "-m", "venv", "--clear", prefix], check=True)
        pip = [prefix / "bin/python", "-m", "pip", "install", "--no-compile", "--only-binary=:all:"]
        subprocess.run([*pip, *_TORCH], check=True)
        subprocess.run([*pip, "--no-deps", *_EXTENSIONS, *ADDITIONS[name]], check=True)
        (prefix / "complete").touch()
    return prefix


def scanned(prefix: Path) -> dict[Path, dict]:
    """kbuild's report on each library."""
    done = subprocess.run([*KBUILD, "inspect", "--env", prefix, "--json"], capture_output=True)
    return {prefix / one["path"]: one for one in json.loads(done.stdout)["libraries"]}

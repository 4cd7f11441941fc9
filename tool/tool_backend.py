"""Builds the folder above as the tool alone.

As a build requirement it sees the variables that are meant for somebody's project, and drops them.
"""

import os
import sys
from pathlib import Path

_TOP = Path(__file__).resolve().parents[1]

for _name in [name for name in os.environ if name.startswith("KBUILD_")]:
    del os.environ[_name]
os.environ["KBUILD_UNITS"] = "none"
os.chdir(_TOP)
sys.path.insert(0, str(_TOP / "python"))

from kbuild_backend import build_wheel, get_requires_for_build_wheel  # noqa: E402

__all__ = ["build_wheel", "get_requires_for_build_wheel"]

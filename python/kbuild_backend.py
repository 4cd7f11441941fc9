"""The build backend: `kbuild.build` makes the bundle, and scikit-build-core the rest of the wheel.

KBUILD_UNITS=none gives the tool alone, and KBUILD_BUNDLE takes a bundle that exists. Neither asks
for the CUDA compiler. An editable install is always the tool alone.
"""

import os
import sys
import tempfile
import tomllib
from pathlib import Path
from unittest.mock import patch

from scikit_build_core import build as scikit_build
from scikit_build_core.build import (
    build_editable,
    build_sdist,
    get_requires_for_build_editable,
    get_requires_for_build_sdist,
    prepare_metadata_for_build_editable,
    prepare_metadata_for_build_wheel,
)

from kbuild.builder.settings import given_bundle, read_settings
from kbuild.errors import InvalidUsage, KbuildError
from kbuild.trust.secrets import without_secrets

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_editable",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
    "prepare_metadata_for_build_editable",
    "prepare_metadata_for_build_wheel",
]

Settings = dict[str, str | list[str]]

_NEEDED_ONLY_TO_RUN = (
    "cuda-pathfinder",
    "ml-dtypes",
    "numpy",
    "nvidia-",
    "pycxxfilt",
    "pyproject-",
    "regex",
)
_NEEDED_ONLY_TO_COMPILE = ("cmake", "ninja")


def get_requires_for_build_wheel(config_settings: Settings | None = None) -> list[str]:
    project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
    settings = read_settings()
    compiles = not (settings.wants_no_units or given_bundle())
    unneeded = _NEEDED_ONLY_TO_RUN + (() if compiles else _NEEDED_ONLY_TO_COMPILE)
    requires = [each for each in project["dependencies"] if not each.startswith(unneeded)]
    # The build's environment holds no torch to conflict with, and pip's own options then apply.
    if compiles and not any(settings.compiler):
        requires += project["optional-dependencies"]["build"]
    return requires + scikit_build.get_requires_for_build_wheel(config_settings)


def build_wheel(
    wheel_directory: str,
    config_settings: Settings | None = None,
    metadata_directory: str | None = None,
) -> str:
    from kbuild.api.wheel import finish_own_wheel
    from kbuild.trust.choice import choose_signer

    try:
        signer, notice = choose_signer(None)
        if notice:
            print(notice, file=sys.stderr)  # noqa: T201
        with tempfile.TemporaryDirectory() as scratch:
            bundle = _bundle(Path(scratch, "bundle"))
            # scikit-build-core hands this environment to the compiler.
            with patch.dict(os.environ, without_secrets(os.environ), clear=True):
                name = scikit_build.build_wheel(
                    wheel_directory, config_settings, metadata_directory
                )
            for notice in finish_own_wheel(Path(wheel_directory, name), bundle, signer):
                print(notice, file=sys.stderr)  # noqa: T201
    except KbuildError as error:
        raise SystemExit(f"error: {error.kind}: {error}") from None
    return name


def _bundle(out: Path) -> Path | None:
    """The one that is given, or else one built in `out`; none for the tool alone."""
    from kbuild.api.build import build
    from kbuild.cli.progress import showing_progress

    if given := given_bundle():
        if not given.is_dir():
            raise InvalidUsage(f"KBUILD_BUNDLE must name a bundle's folder, and {given} is none")
        return given
    if read_settings().wants_no_units:
        return None
    with showing_progress() as progress:
        return build(out=out, progress=progress).path

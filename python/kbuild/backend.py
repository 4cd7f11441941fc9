"""The build backend of a kernel project: the hooks of PEP 517 and PEP 660. See docs/projects.md."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from kbuild.api.project import ProjectWheel, project_wheel
from kbuild.builder.progress import Progress
from kbuild.cli.common import Answer, deliver
from kbuild.cli.progress import showing_progress
from kbuild.errors import InvalidUsage, KbuildError, SystemFailure
from kbuild.packaging.project import read_project
from kbuild.packaging.sdist import write_sdist
from kbuild.spelling import several, suggestion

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

ConfigSettings = Mapping[str, str | list[str]] | None

# Options of `kbuild build`, and for those that can be repeated their names in Python.
_REPEATABLE = {"arch": "arch", "unit": "units", "variant": "variants"}
_SINGLE = ("cuda", "toolkit", "launcher", "sources", "jobs", "key")
_FLAGS = ("debug", "verbose", "check")


def get_requires_for_build_wheel(config_settings: ConfigSettings = None) -> list[str]:
    """Nothing: kbuild fetches the compiler into its cache, which outlasts a build's environment."""
    return []


get_requires_for_build_editable = get_requires_for_build_sdist = get_requires_for_build_wheel


def build_sdist(sdist_directory: str, config_settings: ConfigSettings = None) -> str:
    with _reporting() as progress:
        return write_sdist(read_project(Path.cwd()), Path(sdist_directory), progress.notice).name


def build_wheel(
    wheel_directory: str,
    config_settings: ConfigSettings = None,
    metadata_directory: str | None = None,
) -> str:
    with _built(config_settings, editable=False) as wheel:
        return wheel.write(Path(wheel_directory))


def build_editable(
    wheel_directory: str,
    config_settings: ConfigSettings = None,
    metadata_directory: str | None = None,
) -> str:
    with _built(config_settings, editable=True) as wheel:
        return wheel.write(Path(wheel_directory))


def prepare_metadata_for_build_wheel(
    metadata_directory: str, config_settings: ConfigSettings = None
) -> str:
    """This compiles, since the binaries say what is required. The cache then has them."""
    with _built(config_settings, editable=False) as wheel:
        return wheel.write_metadata(Path(metadata_directory))


def prepare_metadata_for_build_editable(
    metadata_directory: str, config_settings: ConfigSettings = None
) -> str:
    with _built(config_settings, editable=True) as wheel:
        return wheel.write_metadata(Path(metadata_directory))


@contextmanager
def _built(settings: ConfigSettings, *, editable: bool) -> Iterator[ProjectWheel]:
    with _reporting() as progress:
        options = _options(settings or {})
        yield project_wheel(read_project(Path.cwd()), progress, editable=editable, **options)


@contextmanager
def _reporting() -> Iterator[Progress]:
    """As a command does it: the installer shows what is printed, and needs no traceback."""
    try:
        with showing_progress() as progress:
            yield progress
    except (KbuildError, OSError) as error:
        failure = error if isinstance(error, KbuildError) else SystemFailure(str(error))
        raise SystemExit(
            deliver(Answer(errors=[failure, *failure.others]), as_json=False)
        ) from error


def _options(settings: Mapping[str, str | list[str]]) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for typed, given in settings.items():
        name, values = typed.removeprefix("--"), several(given)
        if name not in (known := [*_REPEATABLE, *_SINGLE, *_FLAGS]):
            raise InvalidUsage(f"there is no config setting {typed!r}; {suggestion(name, known)}")
        if not all(values):
            raise InvalidUsage(f"the config setting {name} is empty; is a variable unset?")
        if name in _REPEATABLE:
            options.setdefault(_REPEATABLE[name], []).extend(values)
        elif name in options or len(values) != 1:
            raise InvalidUsage(f"the config setting {name} takes one value, and is repeated")
        elif name not in _FLAGS:
            options[name] = values[0]
        elif values[0].lower() in ("true", "false"):
            options[name] = values[0].lower() == "true"
        else:
            raise InvalidUsage(f"the config setting {name} is true or false, not {values[0]!r}")
    return options

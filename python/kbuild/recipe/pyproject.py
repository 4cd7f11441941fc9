"""The pyproject.toml beside a project's recipe, as far as every command heeds it."""

import tomllib
from pathlib import Path
from typing import Any

from kbuild.errors import InvalidRecipe, UnreadableInput
from kbuild.spelling import suggestion

PYPROJECT, RECIPE = "pyproject.toml", "kbuild.toml"
BACKEND = "kbuild.backend"


def read_pyproject(folder: Path) -> dict[str, Any]:
    path = folder / PYPROJECT
    try:
        return tomllib.loads(path.read_bytes().decode("utf-8-sig"))
    except OSError as error:
        raise UnreadableInput(str(path), str(error.strerror)) from error
    except UnicodeDecodeError as error:
        raise UnreadableInput(str(path), f"it is not UTF-8 ({error}); save it as UTF-8") from error
    except (ValueError, RecursionError) as error:
        raise UnreadableInput(str(path), f"it is not valid TOML: {error}") from error


def is_project(folder: Path) -> bool:
    """Whether it names kbuild's backend. Another tool's file may be as broken as it likes."""
    path = folder / PYPROJECT
    try:
        mentioned = path.is_file() and BACKEND.encode() in path.read_bytes()
    except OSError:
        return False
    return (
        mentioned and _table(read_pyproject(folder), "build-system").get("build-backend") == BACKEND
    )


def project_arch(recipe: Path) -> str | None:
    """`tool.kbuild.arch`, if this is a project's recipe."""
    if recipe.name != RECIPE or not is_project(recipe.parent):
        return None
    file = str(recipe.with_name(PYPROJECT))
    settings = _table(_table(read_pyproject(recipe.parent), "tool"), "kbuild")
    for key in sorted(settings.keys() - {"arch"}):
        raise InvalidRecipe(file, f"tool.kbuild.{key}", f"unknown key; {suggestion(key, ['arch'])}")
    match settings.get("arch"):
        case None | str() as arch:
            return arch
        case list(names) if all(isinstance(name, str) for name in names):
            return " ".join(names)
    raise InvalidRecipe(file, "tool.kbuild.arch", 'it must be text, such as "8.0 9.0+PTX"')


def _table(parent: dict[str, Any], key: str) -> dict[str, Any]:
    table = parent.get(key)
    return table if isinstance(table, dict) else {}

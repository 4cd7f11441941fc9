"""Where kbuild keeps its own files and the user's."""

import os
from pathlib import Path

StrPath = str | os.PathLike[str]

_PACKAGE = Path(__file__).resolve().parent

# A wheel carries `manifests/` and `csrc/` under `_share/`; a checkout has them at its top.
SHARE = _PACKAGE / "_share" if (_PACKAGE / "_share").is_dir() else _PACKAGE.parents[1]
ENGINE_SOURCES = SHARE / "csrc" / "engine"

INSTALLED_BUNDLE = _PACKAGE / "_bundle"
INSTALLED_KEY = _PACKAGE / "_bundle.pub.pem"


def expand_home(path: StrPath) -> Path:
    """As a shell does, this leaves `~nobody` alone. Path's own method would raise."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def cache_folder() -> Path:
    import platformdirs

    chosen = os.environ.get("KBUILD_CACHE_DIR")
    return expand_home(chosen).absolute() if chosen else platformdirs.user_cache_path("kbuild")


def compilers_folder() -> Path:
    """Beside the cache's entries, so that one variable moves both and pruning spares it."""
    return cache_folder() / "compilers"


def config_folder() -> Path:
    import platformdirs

    return platformdirs.user_config_path("kbuild")

"""The declaration of an export: its grammar, and all that derives from it.

A stand-alone wheel carries a copy of this package. So its modules import only each other, by
relative names, and the standard library.
"""

from pathlib import Path


def files() -> dict[str, Path]:
    """What a copy consists of. An editable install keeps the extension apart from the sources."""
    from . import _checked

    folder = Path(__file__).parent
    found = [*folder.glob("*.py"), *folder.glob("*.pyi"), Path(_checked.__file__)]
    return {path.name: path for path in sorted(found)}

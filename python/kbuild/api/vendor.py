"""Puts a recipe's pinned archives into a folder, from which a build needs no network."""

from pathlib import Path

from kbuild.builder.progress import Progress
from kbuild.builder.sources.pins import fetch, find_vendored
from kbuild.bundle.atomic import create_file
from kbuild.errors import WriteFailed
from kbuild.locations import StrPath
from kbuild.recipe.reader import load_recipe


def vendor(folder: Path, recipe: StrPath, progress: Progress) -> dict[str, Path]:
    """Each pin's file. One that is there already is not fetched again, and none is replaced."""
    paths = {}
    for name, pin in load_recipe(recipe).pins.items():
        present = find_vendored(pin, folder)
        archive = present or fetch(name, pin, progress)
        # The index's name lets pip's --find-links use the folder too. A URL's name may be anything.
        filename = archive.filename if present or pin.package else f"{name}-{pin.version}.archive"
        paths[name] = folder / Path(filename).name
        if not present and not create_file(paths[name], archive.data):
            reason = "a file of that name has another sha256 than the pin; move it away"
            raise WriteFailed(str(paths[name]), reason)
    return paths

"""`kbuild vendor`."""

from pathlib import Path

import click

from kbuild.cli.choice import cuda_option, recipe_option
from kbuild.cli.common import Answer, kbuild_command, table


@kbuild_command(example="kbuild vendor sources\nkbuild build --sources sources")
@click.argument("folder", default="vendor", type=click.Path(path_type=Path))
@recipe_option
@cuda_option
def command(folder: Path, recipe: str, cuda: str | None) -> Answer:
    """Download sources and compiler for offline builds, into FOLDER (default: vendor)."""
    from kbuild.api.vendor import vendor
    from kbuild.cli.progress import showing_progress

    with showing_progress() as progress:
        vendored = vendor(folder, recipe, cuda, progress)
    rows = [*vendored.sources.items(), *vendored.compiler.items()]
    return Answer(vendored._asdict(), table(rows) or ["the recipe has no pinned sources"])

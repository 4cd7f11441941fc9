"""`kbuild build --ferrum`: the built-in units, linked again for a checkout of the engine."""

import importlib.metadata
from pathlib import Path
from typing import NamedTuple, Unpack

from msgspec.structs import replace

from kbuild.api.build import compiler_for, report_gaps
from kbuild.api.plan import Choice, plan_for, settings_for
from kbuild.builder.compile.plan import Plan
from kbuild.builder.engine import build_plan
from kbuild.builder.progress import Progress
from kbuild.builder.settings import Settings
from kbuild.bundle.writer import check_destination, write_files
from kbuild.errors import InvalidUsage
from kbuild.llm.ferrum import find_recipe
from kbuild.llm.ferrum_set.checkout import UNITS, read_checkout
from kbuild.llm.ferrum_set.contents import FERRUM_SET, LOCK, SetContents, set_files
from kbuild.llm.ferrum_set.descriptor import descriptor
from kbuild.locations import expand_home
from kbuild.recipe.model import Recipe


class BuiltSet(NamedTuple):
    plan: Plan
    lock: Path
    compiled: tuple[str, ...]


def build_for_ferrum(
    checkout: str,
    out: str,
    *,
    recipe: str,
    jobs: int | None,
    toolkit: str | None,
    cuda: str | None,
    launcher: str | None,
    sources: str | None,
    debug: bool,
    verbose: bool,
    progress: Progress,
    **choice: Unpack[Choice],
) -> BuiltSet:
    loaded = find_recipe(recipe)
    settings = settings_for(
        loaded, choice, toolkit=toolkit, cuda=cuda, launcher=launcher, sources=sources, jobs=jobs
    )
    plan = _plan(loaded, settings, choice, progress)
    units = {unit.name: loaded.units[unit.name] for unit in plan.units}
    asked = read_checkout(expand_home(checkout), units)
    destination = expand_home(out)
    check_destination(destination, FERRUM_SET)
    compiler = compiler_for(loaded, plan, settings, progress, debug=debug, verbose=verbose)

    descriptors = {name: descriptor(name, unit, asked.catalog) for name, unit in units.items()}
    text, builder = loaded.path.read_bytes(), f"kbuild {importlib.metadata.version('kbuild')}"
    built = build_plan(loaded, plan, compiler, settings.sources, descriptors)
    contents = SetContents(built.contents, plan, asked, descriptors, text, builder)
    write_files(destination, set_files(contents), FERRUM_SET)
    return BuiltSet(plan, destination.absolute() / LOCK, built.compiled)


def _plan(recipe: Recipe, settings: Settings, choice: Choice, progress: Progress) -> Plan:
    """All four units unless some are named, since the engine links those that no model calls."""
    wanted = settings.units or UNITS
    for name in wanted:
        if name not in UNITS:
            raise InvalidUsage(f"ferrum links no unit {name}, but only {', '.join(UNITS)}")
        if name not in recipe.units:
            raise InvalidUsage(f"{recipe.path} lacks ferrum's unit {name}; give --recipe ferrum")
    plan = plan_for(recipe, settings._replace(units=wanted), choice)
    if others := [unit.name for unit in plan.units if unit.name not in UNITS]:
        progress.notice(f"warning: a model needs {', '.join(others)}, which ferrum does not link")
    plan = replace(plan, units=tuple(unit for unit in plan.units if unit.name in UNITS))
    report_gaps(plan, settings, progress)
    return plan

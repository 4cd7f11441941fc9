"""`kbuild plan`."""

import textwrap
from collections import Counter
from typing import TYPE_CHECKING, Any

import click

from kbuild.cli.choice import choice_options
from kbuild.cli.common import Answer, counted, kbuild_command, table

if TYPE_CHECKING:
    from kbuild.builder.compile.plan import Plan, PlannedUnit


@kbuild_command(example="kbuild plan --arch '8.0 9.0+PTX'\nkbuild plan --model ./llama --tp 2")
@choice_options
@click.option("--kernels", is_flag=True, help="List each compile job with its kernels.")
@click.option("--compile-commands", metavar="FILE", help="Write this file, for clangd.")
def command(kernels: bool, **arguments: Any) -> Answer:
    """Show what a build would compile. Compiles and downloads nothing."""
    import msgspec

    from kbuild.api.plan import plan

    result = plan(**arguments)
    lines = [f"{result.name} {result.version}: {size_of(result)}, fingerprint {result.fingerprint}"]
    for unit in result.units:
        targets = " ".join(map(str, unit.targets))
        lines += ["", f"{unit.name}: {_kernels(unit)} for {targets}"]
        lines += _jobs(unit) if kernels else _variants(unit)
    if result.gaps:
        lines += ["", *result.gaps]
    if hint := beside_a_model(result, arguments):
        lines += ["", *hint]
    return Answer(plan_facts(result) | {"summaries": msgspec.to_builtins(result.summaries)}, lines)


def beside_a_model(plan: "Plan", arguments: dict[str, Any]) -> list[str]:
    """A model asks for variants, so a default unit that has none must be named."""
    from kbuild.llm.ferrum import find_recipe

    if not arguments["models"] or arguments["units"]:
        return []
    recipe, planned = find_recipe(arguments["recipe"]), {unit.name for unit in plan.units}
    absent = (name for name in recipe.default_units if name not in planned)
    flags = " ".join(f"--unit {name}" for name in absent if not recipe.units[name].variants)
    return [f"for the kernels that an engine may bring itself, add {flags}"] if flags else []


def size_of(plan: "Plan", with_estimate: bool = True) -> str:
    units = counted(len(plan.units), "unit")
    return f"{units}, {_kernels(plan)}" if with_estimate or not plan.estimated else units


def _kernels(planned: "Plan | PlannedUnit") -> str:
    return counted(planned.kernel_count, "kernel") + " (estimated)" * planned.estimated


def plan_facts(plan: "Plan") -> dict[str, Any]:
    return {
        "name": plan.name,
        "version": plan.version,
        "fingerprint": plan.fingerprint,
        "kernel_count": plan.kernel_count,
        "estimated": plan.estimated,
        "units": [_unit_facts(unit) for unit in plan.units],
        "left_out": [_unit_facts(unit) for unit in plan.left_out],
    }


def _unit_facts(unit: "PlannedUnit") -> dict[str, Any]:
    return {
        "name": unit.name,
        "archs": [str(target.arch) for target in unit.targets if target.sass],
        "ptx": [target.arch.ptx_name for target in unit.targets if target.ptx],
        "uncovered": [str(target) for target in unit.uncovered],
        "variants": unit.variants,
        "kernel_count": unit.kernel_count,
        "estimated": unit.estimated,
    }


def _variants(unit: "PlannedUnit") -> list[str]:
    text = " ".join(unit.variants)
    return textwrap.wrap(
        text, 100, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False
    )


def _jobs(unit: "PlannedUnit") -> list[str]:
    rows = [
        (item.id, ", ".join(f"{count} x {name}" for name, count in Counter(item.entries).items()))
        for item in unit.work_items
    ]
    return table(rows, indent="  ")

"""The options that commands share: what to build, and how a model is deployed."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from kbuild.cli.common import Answer, tell


def _or_the_default(_context: click.Context, _option: click.Parameter, recipe: str | None) -> str:
    from kbuild.llm.ferrum import BUILT_IN, default_recipe

    if recipe is not None:
        return recipe
    recipe = default_recipe()
    if recipe == BUILT_IN and Path("kbuild.toml").is_file():
        tell(f"using the built-in recipe {recipe}; for the one here, give --recipe kbuild.toml")
    return recipe


recipe_option = click.option(
    "--recipe",
    callback=_or_the_default,
    metavar="FILE",
    help="A recipe, or the built-in ferrum.  [default: a project's kbuild.toml, else ferrum]",
)
cuda_option = click.option(
    "--cuda", metavar="RELEASE", help="The compiler that kbuild fetches: 13.0 or 13.2."
)

_DEPLOYMENT = {
    "tp": click.option(
        "--tp", default=1, metavar="N", help="The model's tensor-parallel size.  [default: 1]"
    ),
    "dtype": click.option(
        "--dtype", metavar="TYPE", help="Its activations: f16 or bf16.  [default: its own]"
    ),
    "max_len": click.option(
        "--max-len", type=int, metavar="N", help="Its longest context.  [default: its own]"
    ),
    "kv_dtype": click.option(
        "--kv-dtype", metavar="TYPE", help="Its KV cache: f16, bf16 or fp8.  [default: its own]"
    ),
    "only": click.option(
        "--only", multiple=True, metavar="PARTS", help="Any of its attention,linear,experts."
    ),
    "ignore_keys": click.option(
        "--ignore-key",
        "ignore_keys",
        multiple=True,
        metavar="KEY",
        help="A key of its settings that you know to be harmless; repeatable.",
    ),
}

_OPTIONS = (
    recipe_option,
    click.option(
        "--unit",
        "units",
        multiple=True,
        metavar="NAME",
        help="Only this unit, or with --model also this one; repeatable.",
    ),
    click.option(
        "--variant",
        "variants",
        multiple=True,
        metavar="[UNIT:]GLOB",
        help="Only these variants; repeatable, and 'default' names the default ones.",
    ),
    click.option(
        "--arch",
        multiple=True,
        callback=lambda _context, _option, lists: lists or None,
        metavar="LIST",
        help="GPU architectures; repeatable.  [default: 8.0+PTX]",
    ),
    click.option(
        "--gpu",
        "gpus",
        multiple=True,
        metavar="G",
        help="In place of --arch: a GPU to serve with no JIT, such as H100; repeatable.",
    ),
    click.option("--driver", metavar="V", help="The oldest driver of those GPUs: 13.0, or 580.65."),
    click.option(
        "--model",
        "models",
        multiple=True,
        metavar="PATH",
        help="Only what this model folder or config.json needs; repeatable.",
    ),
    *_DEPLOYMENT.values(),
    cuda_option,
    click.option("--toolkit", metavar="DIR", help="A CUDA toolkit of your own, in its place."),
)


def choice_options(function: Callable[..., Answer]) -> Callable[..., Answer]:
    @functools.wraps(function)
    def checked(**arguments: Any) -> Answer:
        from kbuild.llm.admission.deployment import named_models

        named_models(arguments["models"], {"dtype": arguments["dtype"]})  # `plan` lets it pass
        return function(**arguments)

    for option in reversed(_OPTIONS):
        checked = option(checked)
    return checked


def deployment_options(function: Callable[..., Answer]) -> Callable[..., Answer]:
    """Add the options that go with a model, and hand them over as one argument, `deployment`."""

    @functools.wraps(function)
    def gathered(**arguments: Any) -> Answer:
        deployment = {name: arguments.pop(name) for name in _DEPLOYMENT}
        return function(deployment=deployment, **arguments)

    for option in reversed(_DEPLOYMENT.values()):
        gathered = option(gathered)
    return gathered

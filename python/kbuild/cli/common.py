"""What every command shares: `--json`, the exit status, and text that is safe for a terminal."""

import functools
import json
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import click

from kbuild.errors import KbuildError, KernelFault

# C0 and C1 controls, DEL, line separators, the marks that reorder text, and undecodable bytes.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class Answer(NamedTuple):
    """A command's result: `facts` for `--json`, `lines` for people. Errors make it a refusal."""

    facts: Mapping[str, Any] = {}
    lines: Sequence[str] = ()
    errors: Sequence[KbuildError] = ()
    status: int = 0  # where there is no error


class _StrictCommand(click.Command):
    """Refuses what click would pass over: an option's earlier value, and an empty one."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        given, _, order = self.make_parser(ctx).parse_args(list(args))
        for parameter in order:
            if parameter.type is click.UNPROCESSED:  # another command's own arguments
                continue
            value = given.get(parameter.name or "")
            if isinstance(value, str) and order.count(parameter) > 1:
                raise click.BadParameter("it takes one value, and is repeated.", ctx, parameter)
            if "" in (value if isinstance(value, list | tuple) else [value]):
                raise click.BadParameter("it is empty; is a variable unset?", ctx, parameter)
        return super().parse_args(ctx, args)


class _TrailedCommand(_StrictCommand):
    """Hands over what follows `--` as `words`, which click would take for its own arguments."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        if args[end:] == ["--"]:
            raise click.UsageError("No command follows `--`.", ctx)
        rest = super().parse_args(ctx, args[:end])
        ctx.params["words"] = tuple(args[end + 1 :])
        return rest


def kbuild_command(
    *, example: str, trailed: bool = False
) -> Callable[[Callable[..., Answer]], click.Command]:
    """Make a command of a function that returns an Answer or raises a KbuildError.

    It goes above the function's click options; the docstring is the help.
    """

    def decorate(function: Callable[..., Answer]) -> click.Command:
        epilog = "\b\nExample:\n" + "\n".join(f"  {line}" for line in example.splitlines())

        @click.command(cls=_TrailedCommand if trailed else _StrictCommand, epilog=epilog)
        @click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
        @functools.wraps(function)
        def command(as_json: bool, **arguments: Any) -> int:
            try:
                answer = function(**arguments)
            except KbuildError as error:
                answer = Answer(errors=[error, *error.others])
            return deliver(answer, as_json)

        return command

    return decorate


def deliver(answer: Answer, as_json: bool) -> int:
    """Print the answer, and return the exit status."""
    if as_json:
        errors = [{**each.facts, "kind": each.kind, "message": str(each)} for each in answer.errors]
        report = {"ok": not errors, "errors": errors, **answer.facts}
        click.echo(json.dumps(report, indent=2, default=str))
    else:
        if answer.lines:
            click.echo("\n".join(map(printable, answer.lines)))
        for error in answer.errors:
            summary = from_here(error.summary) if isinstance(error, KernelFault) else error.summary
            tell(f"error: {error.kind}: {summary}")
            for line in error.details.splitlines():
                tell(line.expandtabs())
    return max((error.exit_status for error in answer.errors), default=answer.status)


def tell(line: str) -> None:
    """Print a notice on stderr, so that stdout holds the answer alone."""
    click.echo(printable(line), err=True)


def printable(text: str) -> str:
    """One line of text, with each control character written as its escape."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def from_here(finding: str) -> str:
    """Shorten the paths in it that lie under the current folder: nvcc records them whole."""
    return re.sub(rf"(?<!\S){re.escape(str(Path.cwd()))}/", "", finding)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def table(rows: Sequence[Sequence[object]], indent: str = "") -> list[str]:
    """Rows as lines with their columns aligned."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [indent + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]

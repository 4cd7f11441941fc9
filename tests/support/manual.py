"""The manual's pages, for tests that run their examples."""

import re
import shlex
from typing import NamedTuple

from tests.support.programs import run
from tests.support.projects import ROOT


def page(name):
    return (ROOT / name).read_text()


def blocks(name, language):
    return re.findall(rf"```{language}\n(.*?)```", page(name), re.DOTALL)


class Step(NamedTuple):
    command: str
    shown: str | None = None  # what the page says that it prints


def steps(text):
    """What a reader does on a page.

    A `console` block has commands with their output, and an `sh` block commands alone. Any other
    block is added to a file, if the sentence before it ends in that file's name and a colon.
    """
    for file, language, body in re.findall(r"(?:`(\S+)`:\n\n)?```(\w+)\n(.*?)```", text, re.DOTALL):
        if language == "console":
            for command, shown in re.findall(r"(?m)^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", body):
                yield Step(command, shown)
        elif language == "sh":
            yield from map(Step, re.findall(r"((?:.*\\\n)*.+)\n", body))
        elif file:
            yield Step(f"printf %s {shlex.quote(body)} >>{shlex.quote(file)}", "")


def follow(text, **settings):
    """Take the steps in one shell. Only a command that is shown with an error may fail."""
    taken = list(steps(text))
    script = "".join(f"{{ {step.command}\n}} 2>&1\nprintf '\\0%s\\0' $?\n" for step in taken)
    results = run("bash", "-c", script, **settings).stdout.split("\0")
    for step, printed, status in zip(taken, results[:-1:2], results[1::2], strict=True):
        story = f"$ {step.command}\n{printed}"
        assert step.shown is None or reads_as(step.shown, printed), story
        assert int(status) == bool(re.search("(?m)^error: ", step.shown or "")), story


def reads_as(shown, printed):
    """But for digests and line breaks. `...` stands for any text."""

    def general(text):
        return " ".join(re.sub(r"\b[0-9a-f]{12,}\b", "DIGEST", text).split())

    parts = (re.escape(part.strip()) for part in general(shown).split("..."))
    return re.fullmatch(".*".join(parts), general(printed)) is not None

"""The `kbuild` command: finds a subcommand, and keeps tracebacks from the user."""

import gc
import signal
import sys
from importlib import import_module
from itertools import takewhile

import click

from kbuild.cli.common import Answer, deliver
from kbuild.errors import InternalError, Interrupted, InvalidUsage, KbuildError, SystemFailure

COMMANDS = (
    *("init", "plan", "build", "verify", "inspect", "diff", "admit"),
    *("run", "check"),
    *("keygen", "pubkey", "sign", "merge", "wheel", "vendor", "cache"),
)


class _Commands(click.Group):
    """Imports a command's module only when it is asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(f"kbuild.cli.{cmd_name}").command
        return command


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="\b\nExample:\n  kbuild build --out bundle\n  kbuild verify bundle --gpu H100",
)
@click.version_option(package_name="kbuild")
def kbuild() -> None:
    """Build CUDA kernels ahead of time, sign them, and prove that they will run.

    Exit status: 0 yes; 1 refused, or the build failed; 2 wrong usage, or an unreadable input.
    """


def run(arguments: list[str]) -> int:
    as_json = "--json" in takewhile(lambda word: word != "--", arguments)
    failure: KbuildError
    try:
        return int(kbuild.main(arguments or ["--help"], "kbuild", standalone_mode=False) or 0)
    except click.ClickException as error:
        context = getattr(error, "ctx", None)
        command = context.command_path if context else "kbuild"
        failure = InvalidUsage(f"{error.format_message()} See `{command} --help`.")
    except KbuildError as error:  # from an option's default
        failure = error
    except click.Abort:
        failure = Interrupted()
    except OSError as error:
        failure = SystemFailure(str(error))
    except Exception as error:
        if sys.flags.dev_mode:
            raise
        failure = InternalError(repr(error))
    return deliver(Answer(errors=[failure]), as_json)


def main() -> None:
    # A CI runner cancels with SIGTERM, and a closed terminal sends SIGHUP: clean up, as for Ctrl-C.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) != signal.SIG_IGN:  # as under nohup
            signal.signal(ending, signal.default_int_handler)
    # Most runs are short, and collecting cycles while importing and at exit is a fifth of them.
    gc.set_threshold(200_000)
    status = run(sys.argv[1:])
    gc.freeze()
    sys.exit(status)

"""`kbuild cache`."""

import click

from kbuild.cli.common import Answer, kbuild_command


@kbuild_command(example="kbuild cache\nkbuild cache prune --max-size 500M")
@click.argument("action", default="show", type=click.Choice(["show", "prune", "clear"]))
@click.option("--max-size", metavar="SIZE", help="What prune keeps.  [default: the cache's limit]")
def command(action: str, max_size: str | None) -> Answer:
    """Show the build cache, or drop what was used longest ago.

    KBUILD_CACHE_DIR moves the cache, and KBUILD_CACHE_SIZE sets its limit (5G).
    Fetched compilers are listed, and never dropped.
    """
    from kbuild.builder.cache import Cache, parse_size
    from kbuild.builder.toolchain.wheels import fetched_compilers

    if max_size is not None and action != "prune":
        raise click.UsageError("--max-size goes with `kbuild cache prune`")
    cache = Cache()
    before = cache.usage()
    if action == "clear":
        cache.prune(0)
    elif action == "prune":
        cache.prune(cache.limit if max_size is None else parse_size(max_size))
    usage = cache.usage()
    freed = before.bytes - usage.bytes
    lines = [
        f"{cache.folder}: {usage.entries} entries, {_size(usage.bytes)} of {_size(cache.limit)}"
    ]
    compilers = fetched_compilers()
    lines += [f"{path}: a compiler of {_size(size)}, kept" for path, size in compilers.items()]
    facts = {"path": str(cache.folder), "entries": usage.entries, "bytes": usage.bytes}
    return Answer(
        facts | {"limit": cache.limit, "freed": freed, "compilers": list(map(str, compilers))},
        lines if action == "show" else [*lines, f"freed {_size(freed)}"],
    )


def _size(count: int) -> str:
    return f"{count / 2**20:,.1f} MiB"

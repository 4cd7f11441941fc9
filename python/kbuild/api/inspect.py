"""`kbuild.inspect`: what any shared object, wheel or folder holds, and where it loads and runs."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from kbuild.bundle.places import read_steadily
from kbuild.errors import InvalidArtifact, InvalidUsage, KbuildError, UnreadableInput
from kbuild.inspection.examine import examine
from kbuild.inspection.report import Inspection, LibraryReport, Skipped
from kbuild.inspection.sources import Found, Unread, read_each
from kbuild.locations import StrPath
from kbuild.targets.gpus import Driver, Gpu, parse_driver, parse_gpu

if TYPE_CHECKING:
    from kbuild.inspection.loading.survey import TrialInstall


def inspect(
    path: StrPath | None = None,
    *,
    gpus: str | Iterable[str] = (),
    driver: str | None = None,
    kernels: bool = False,
    env: StrPath | None = None,
    library_path: str | None = None,
) -> Inspection:
    """Read each library without loading it, and judge it for the GPUs, or else for common ones.

    With `env`, a venv, a conda prefix or an unpacked image, also say whether each loads there,
    under `library_path` as LD_LIBRARY_PATH. With no `path`, do so for all its libraries that are
    linked to CUDA or torch.

    An answer of `no` is part of the result, not an exception, and so is a library that cannot
    be read beside others that can. No signature is checked.
    """
    chosen = tuple(dict.fromkeys(map(parse_gpu, [gpus] if isinstance(gpus, str) else gpus)))
    under = None if driver is None else parse_driver(driver)
    if path is None and (env is None or kernels):
        raise InvalidUsage("--kernels needs a FILE" if env else "give a FILE, or --env PREFIX")
    if path is None and under and not chosen:
        raise InvalidUsage("--driver needs a FILE or --gpu: it decides what runs, not what loads")
    if env is None and library_path is not None:
        raise InvalidUsage("--library-path needs --env")
    if env is None:
        file = Path(path or "")
        return read_steadily(file, lambda: _inspect(file, chosen, under, kernels))

    # Imported here, since a lone library would pay a tenth more for it.
    from kbuild.inspection.loading.survey import TrialInstall, survey

    if path is None:
        return survey(Path(env), library_path, chosen, under)

    def tried() -> Inspection:
        trial = TrialInstall(Path(path), Path(env), library_path)
        return trial.judged(_inspect(trial.source, chosen, under, kernels, trial))

    return read_steadily(Path(path), tried)


def _inspect(
    path: Path,
    chosen: tuple[Gpu, ...],
    under: Driver | None,
    kernels: bool,
    trial: "TrialInstall | None" = None,
) -> Inspection:
    def read(found: Found) -> LibraryReport:
        library = examine(found, chosen, under, kernels)
        if trial:
            trial.take(found)
        return library

    try:
        libraries, unread = read_each(path, read)
    except InvalidArtifact as error:
        raise _as_reported(error, path) from error

    failures = [_as_reported(one.error, path) for one in unread if one.error]
    if not libraries:
        if failures:
            raise failures[0]
        if path.is_dir() and not any(one.foreign for one in unread):
            raise UnreadableInput(str(path), f"there is no shared object in it{_such_as(unread)}")
        # With no answer at all, an exit status of 0 would read as one.
        asked = chosen or trial or path.is_dir()
        if asked and (foreign := [one for one in unread if one.foreign]):
            failures = [UnreadableInput(str(path), f"it has no ELF library{_such_as(foreign)}")]
    return Inspection(
        gpus=tuple(map(str, chosen)),
        driver=str(under) if under else None,
        libraries=tuple(libraries),
        skipped=tuple(Skipped(one.path, one.reason) for one in unread),
        failures=tuple(failures),
    )


def _as_reported(error: InvalidArtifact | UnreadableInput, path: Path) -> KbuildError:
    # A damaged bundle is a refusal, as it is for verify.
    if isinstance(error, UnreadableInput) or path.is_dir():
        return error
    source = str(path) if error.subject == str(path) else f"{error.subject} in {path}"
    return UnreadableInput(source, error.reason)


def _such_as(unread: list[Unread]) -> str:
    return f" ({unread[0].path} is {unread[0].reason})" if unread else ""

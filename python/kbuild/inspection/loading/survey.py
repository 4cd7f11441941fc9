"""Reports with an environment's verdicts in them: on all of its libraries, or on given ones."""

import os
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from kbuild.errors import InvalidArtifact, UnreadableInput
from kbuild.inspection.examine import outline, with_gpu_verdicts
from kbuild.inspection.loading.environment import Environment, real_path
from kbuild.inspection.loading.tree import ElfFile
from kbuild.inspection.report import Inspection, LibraryReport, Skipped
from kbuild.inspection.sources import Found, is_library_name, map_file
from kbuild.targets.gpus import Driver, Gpu


def survey(
    prefix: Path, library_path: str | None, gpus: Sequence[Gpu], driver: Driver | None
) -> Inspection:
    """GPU code is most of an environment's bytes, and is read only for the GPUs asked about."""
    environment = Environment(prefix, library_path)
    reports, skipped, failures = {}, [], []
    for path, file in sorted(environment.scan(), key=lambda found: found[0]):
        name = environment.name(path)
        if isinstance(file, InvalidArtifact):
            skipped.append(Skipped(name, file.reason))
            continue
        reports[path] = outline(name, file.needs)
        if gpus:
            try:
                reports[path] = with_gpu_verdicts(reports[path], map_file(file.path), gpus, driver)
            except (InvalidArtifact, UnreadableInput) as error:
                skipped.append(Skipped(name, error.reason))
                failures.append(InvalidArtifact(name, error.reason))
    return Inspection(
        gpus=tuple(map(str, gpus)),
        driver=str(driver) if driver else None,
        libraries=tuple(_with_verdicts(environment, reports).values()),
        skipped=tuple(skipped),
        failures=tuple(failures),
        environment=str(prefix),
        is_a_scan=True,
    )


class TrialInstall:
    """Of a library or a folder where it lies, or of a wheel as if it were installed."""

    def __init__(self, given: Path, prefix: Path, library_path: str | None) -> None:
        self._environment, self._prefix = Environment(prefix, library_path), prefix
        self._place = (real_path(given.parent) or given.parent) / given.name
        # This machine would follow an image's link to a file of its own.
        real = real_path(given)
        self.source = real if real and str(real) != os.path.realpath(given) else given
        self._members: dict[str, ElfFile] = {}

    def take(self, found: Found) -> None:
        """A wheel's member is gone once the next has been unpacked."""
        if found.stored is not None:
            self._members[found.path] = ElfFile(Path(found.path), lambda: found.data).read_now()

    def judged(self, inspection: Inspection) -> Inspection:
        environment, libraries = self._environment, inspection.libraries
        if self._members:
            installed = environment.install(self.source.name, self._members)
            places = [installed[library.path] for library in libraries]
        elif self.source.is_dir():
            folder = real_path(self._place) or self._place
            places = [folder / library.path for library in libraries]
        else:
            places = [self._place for _ in libraries]
        pairs = list(zip(places, libraries, strict=True))
        reports = {place: library for place, library in pairs if not self._is_a_program(place)}
        if places == [self._place] and not reports:
            raise UnreadableInput(str(self.source), "it is a program, and --env judges libraries")
        judged = _with_verdicts(environment, reports)
        libraries = tuple(replace(judged.get(place, one), path=one.path) for place, one in pairs)
        return replace(inspection, libraries=libraries, environment=str(self._prefix))

    def _is_a_program(self, place: Path) -> bool:
        """One that is named as a library is judged as one."""
        file = self._environment.tree.elf(place)
        is_program = isinstance(file, ElfFile) and not file.needs.is_library
        return is_program and not is_library_name(place.name)


def _with_verdicts(
    environment: Environment, reports: dict[Path, LibraryReport]
) -> dict[Path, LibraryReport]:
    verdicts = environment.judge(list(reports))
    return {
        path: replace(report, **verdict._asdict())
        for (path, report), verdict in zip(reports.items(), verdicts, strict=True)
    }

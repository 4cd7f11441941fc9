"""A project's wheel: its Python files, its bundle, and what loads that without kbuild."""

import hashlib
import json
import keyword
import os
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

import msgspec

from kbuild.binary.library import read_library
from kbuild.bundle.layout import BILL_OF_MATERIALS, PACKAGED_BUNDLE, PACKAGED_KEY
from kbuild.bundle.reader import SoundBundle
from kbuild.bundle.wheels.files import Wheel
from kbuild.bundle.wheels.tags import is_nvidias, platform_tag
from kbuild.calls.stub import stub
from kbuild.errors import InvalidUsage
from kbuild.files.sets import in_memory
from kbuild.packaging import carried
from kbuild.packaging.distribution import wheel_file, with_cuda_wheels
from kbuild.packaging.project import KernelProject
from kbuild.packaging.project_files import package_files, recipe_files
from kbuild.packaging.templates import filled
from kbuild.runtime import sealing
from kbuild.runtime.packaged import BundleFacts, UnitFacts
from kbuild.trust.statement import ATTESTATION

_CONTENTS = "_bundle.json"
_MODULE, _STUB = "_kernels.py", "_kernels.pyi"
_GENERATED = {_MODULE, _STUB, "_kernels", _CONTENTS, carried.FOLDER, PACKAGED_BUNDLE, PACKAGED_KEY}
_OWN_NAMES = ("load", "torch_ops")
_ELF = b"\x7fELF"


def own_files(project: KernelProject) -> dict[str, Path]:
    """The author's part of the package, which must leave room for the rest."""
    files = package_files(project)
    for name, file in files.items():
        if name.partition("/")[0] in _GENERATED:
            raise InvalidUsage(f"the build makes {name.partition('/')[0]} itself; rename {file}")
        if "\\" in name or not name.isprintable():
            raise InvalidUsage(f"a wheel cannot hold a file with the name {name!r}; rename it")
    return files


def make_project_wheel(
    project: KernelProject, bundle: SoundBundle, *, editable: bool
) -> tuple[str, Wheel]:
    """The wheel's file name, and its files but for the bundle."""
    own, contents = own_files(project), _contents(bundle)
    inner = _generated(project, contents, has_init="__init__.py" in own)
    if not editable:
        inner |= {name: file.read_bytes() for name, file in own.items()}
    files = {f"{project.package}/{name}": data for name, data in inner.items()}
    if editable:
        files |= _editable_files(project)

    programs = {name for name, file in own.items() if file.stat().st_mode & 0o100}
    programs |= {name for name in inner if ".so" in Path(name).suffixes}
    tag = _tag(bundle, {name: data for name, data in inner.items() if name in programs})
    described = _dist_info(project, bundle, contents) | {"WHEEL": wheel_file(tag)}
    dist_info = f"{project.name}-{project.version}.dist-info"
    files |= {f"{dist_info}/{name}": data for name, data in described.items()}

    executable = frozenset(f"{project.package}/{name}" for name in programs)
    wheel = Wheel(project.name, project.version, in_memory(files), executable)
    return f"{project.name}-{project.version}-{tag}.whl", wheel


def _tag(bundle: SoundBundle, programs: Mapping[str, bytes]) -> str:
    """For the units, the extension that checks calls, and any binary of the author's."""
    binaries = [unit.binary for unit in bundle.units]
    binaries += [read_library(data, name) for name, data in programs.items() if data[:4] == _ELF]
    major, minor = carried.OLDEST_PYTHON
    return f"cp{major}{minor}-abi3-{platform_tag(binaries, sealing.SYMBOL_VERSIONS)}"


def _contents(bundle: SoundBundle) -> BundleFacts:
    units = (
        UnitFacts(
            unit=unit.name,
            library=unit.manifest.library,
            operator=unit.manifest.operator,
            backend=unit.manifest.backend,
            abi_version=unit.manifest.abi_version,
            exports=unit.manifest.exports,
            calls=unit.manifest.calls,
            machine=unit.binary.machine,
            symbol_versions=unit.binary.symbol_versions,
            cuda_libraries=tuple(filter(is_nvidias, unit.binary.needed)),
            containers=unit.binary.containers,
        )
        for unit in bundle.units
    )
    return BundleFacts(
        name=bundle.statement.product.name,
        version=bundle.statement.product.version,
        attestation=ATTESTATION,
        statement=hashlib.sha256(bundle.envelope.payload).hexdigest(),
        files=dict(bundle.statement.files),
        units=tuple(units),
    )


def _generated(project: KernelProject, contents: BundleFacts, has_init: bool) -> dict[str, bytes]:
    # A call whose name is taken, or private, is left to `load().calls`.
    declared = [pair for unit in contents.units for pair in unit.calls.items()]
    counts = Counter([*_OWN_NAMES, *keyword.kwlist, *(name for name, _ in declared)])
    calls = {name: text for name, text in declared if counts[name] == 1 and name[0] != "_"}
    values = {"NAME": project.metadata.name, "CALLS": json.dumps(list(calls))}
    files = {f"{carried.FOLDER}/{name}": data for name, data in carried.carried_files().items()}
    files[_CONTENTS] = msgspec.json.format(msgspec.json.encode(contents, order="deterministic"))
    files[_MODULE] = filled("package/_kernels.py", values)
    files[_STUB] = stub(calls).encode() + filled("package/_kernels.pyi", values)
    if not has_init:
        files["__init__.py"] = filled("package/__init__.py", values)
        files |= {"__init__.pyi": b"from ._kernels import *\n", "py.typed": b""}
    return files


def _editable_files(project: KernelProject) -> dict[str, bytes]:
    folders = [project.python_folder] if project.python_folder else []
    record = {"folders": [*map(str, folders)], "sources": _digests(recipe_files(project.recipe))}
    finder = f"_{project.package}_editable"
    # Type checkers and editors follow only a plain path.
    plain = [str(each.parent) for each in folders if each.parent.name == "src"]
    lines = [
        *filter(str.isprintable, plain),
        f"import {finder}; {finder}.install({project.package!r})",
    ]
    return {
        f"{finder}.py": Path(__file__).with_name("editable.py").read_bytes(),
        f"{finder}.json": json.dumps(record, indent=2).encode(),
        f"{finder}.pth": os.fsencode("\n".join(lines) + "\n"),
    }


def _digests(files: Iterable[Path]) -> Mapping[str, str]:
    return {str(file): hashlib.sha256(file.read_bytes()).hexdigest() for file in sorted(files)}


def _dist_info(
    project: KernelProject, bundle: SoundBundle, contents: BundleFacts
) -> dict[str, bytes]:
    ours = [*carried.REQUIREMENTS]
    if any(unit.cuda_libraries for unit in contents.units):
        ours.append(carried.FOR_CUDA_LIBRARIES)
    given = project.metadata.dependencies
    requirements = with_cuda_wheels(ours, bundle.manifests, given, "in project.dependencies")
    files = {
        "METADATA": project.core_metadata(requirements),
        f"sboms/{BILL_OF_MATERIALS}": bundle.files[BILL_OF_MATERIALS],
    }
    for file in project.licences:
        files[f"licenses/{file.as_posix()}"] = (project.folder / file).read_bytes()
    if entry_points := project.entry_points():
        files["entry_points.txt"] = entry_points
    return files

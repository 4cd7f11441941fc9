"""From linked libraries to the files of a set. None holds a time or a path of this machine."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import msgspec

from kbuild.binary.library import read_library
from kbuild.builder.compile.jobs import Addition
from kbuild.builder.compile.plan import Plan, PlannedUnit
from kbuild.bundle.contents import BundleContents
from kbuild.bundle.manifest import Manifest, describe
from kbuild.bundle.note import library_name
from kbuild.bundle.writer import FolderKind
from kbuild.errors import InvalidArtifact
from kbuild.files.sets import FileSet
from kbuild.llm.ferrum_set.checkout import Checkout
from kbuild.llm.ferrum_set.descriptor import CONTRACT
from kbuild.llm.ferrum_set.records import (
    BuildSummary,
    Evidence,
    LockEntry,
    OperatorManifest,
    SetLock,
    SourcePackage,
    canonical,
)
from kbuild.targets.arch import Arch
from kbuild.targets.gpus import Gpu
from kbuild.targets.table import CAPABILITIES
from kbuild.targets.verdict import judge, wrong_processor

LOCK = "native-operator-set.lock.json"

# In the order that ferrum requires, which is not the alphabet's.
_SYSTEM_LIBRARIES = {
    "libcuda": "cuda_driver",
    "libcudart": "cuda_runtime",
    "libcublas": "cublas",
    "libcublasLt": "cublas_lt",
    "libstdc++": "std_cxx",
}


def _locked(files: FileSet) -> list[str]:
    try:
        lock = msgspec.json.decode(files.read(LOCK), type=SetLock)
    except (ValueError, RecursionError) as error:
        raise InvalidArtifact(LOCK, str(error)) from error
    return [path for entry in lock.artifacts for path in entry.paths]


FERRUM_SET = FolderKind("ferrum set", LOCK, _locked)


@dataclass(frozen=True)
class SetContents:
    built: BundleContents
    plan: Plan
    checkout: Checkout
    descriptors: Mapping[str, Addition]
    recipe: bytes = field(repr=False)  # its text, which pins the sources that are downloaded
    builder: str  # kbuild and its version


def set_files(contents: SetContents) -> dict[str, bytes]:
    files: dict[str, bytes] = {}
    entries = [_add_unit(files, unit, contents) for unit in contents.plan.units]
    lock = SetLock(
        g03_catalog_sha256=entries[0].g03_catalog.sha256,
        artifacts=sorted(entries, key=lambda entry: entry.operator),
    )
    return files | {LOCK: canonical(lock)}


def _add_unit(files: dict[str, bytes], unit: PlannedUnit, contents: SetContents) -> LockEntry:
    def shared(path: str, data: bytes) -> Evidence:
        files[path] = data
        return Evidence(path, hashlib.sha256(data).hexdigest(), len(data))

    def own(name: str, data: bytes) -> Evidence:
        return shared(f"{unit.name}/{name}", data)

    code, descriptor = contents.built.libraries[unit.name], contents.descriptors[unit.name]
    definition, bindings = contents.checkout.packages[unit.name]
    library = shared(f"lib/{library_name(unit.name)}", code)
    facts = describe(read_library(code, library.path), library.path, library.sha256, len(code))
    recipe = shared("recipe.toml", contents.recipe)
    catalog = shared("provider-catalog.json", canonical(contents.checkout.catalog))
    contract = shared("abi-contract.json", canonical(CONTRACT))
    receipt = shared("builder.json", canonical({"builder": contents.builder}))
    licences = _licences(contents.built)
    toolkit = facts.toolchain["nvcc"].rpartition(".")[0]
    manifest = OperatorManifest(
        operator=facts.operator,
        operator_abi_version=str(facts.abi_version),
        cuda_toolkit=toolkit,
        cuda_runtime_min=toolkit,
        compute_capabilities=list(_capabilities(facts, unit)),
        source_package=SourcePackage("kbuild_recipe", contents.plan.version, recipe.sha256),
        inputs_sha256=facts.inputs_digest,
        binary_sha256=library.sha256,
        g03_catalog_sha256=catalog.sha256,
        abi_contract_sha256=contract.sha256,
        descriptor_export=descriptor.exports[0],
        operation_bindings=bindings,
        exports=sorted(facts.exports),
        license_files=list(licences),
        build_summary=BuildSummary(
            builder_sha=receipt.sha256,
            elapsed_ms=0,
            nvcc_version=facts.toolchain["nvcc"],
            host_compiler=facts.toolchain["host_compiler"],
        ),
    )
    written = own("native_operator_manifest.json", canonical(manifest))
    compiles = "".join(f"compiled {item.id} from {item.source}\n" for item in unit.work_items)
    needed = {name.partition(".so")[0] for name in facts.needed}
    return LockEntry(
        operator=manifest.operator,
        backend=manifest.backend,
        manifest_path=written.path,
        manifest=written,
        artifact_path=library.path,
        operator_abi_version=manifest.operator_abi_version,
        ferrum_native_abi_version=manifest.ferrum_native_abi_version,
        source_package_sha256=recipe.sha256,
        inputs_sha256=manifest.inputs_sha256,
        package_spec=own("definition.json", canonical(definition)),
        g03_catalog=catalog,
        abi_contract=contract,
        source_build_receipt=own("library.json", canonical(facts)),
        source_build_plan=own("plan.json", canonical(unit)),
        source_build_inputs=sorted(
            [recipe, own("descriptor.cpp", descriptor.source)], key=lambda each: each.path
        ),
        source_build_logs=[own("compile.log", compiles.encode())],
        source_archive_sha256=library.sha256,  # ferrum's builder has an archive in between
        package_receipt=receipt,
        package_build_logs=[own("link.log", f"linked {library.path}\n".encode())],
        license_files=[own(path, text) for path, text in licences.items()],
        binary_sha256=library.sha256,
        abi_contract_sha256=contract.sha256,
        descriptor_export=manifest.descriptor_export,
        required_exports=manifest.exports,
        operation_bindings=bindings,
        system_libraries=[name for file, name in _SYSTEM_LIBRARIES.items() if file in needed],
    )


def _licences(built: BundleContents) -> dict[str, bytes]:
    files = sorted(built.files.items())
    if licences := {path: text for path, text in files if path.startswith("licenses/") and text}:
        return licences
    raise InvalidArtifact(built.name, "ferrum requires a licence; name one in [bundle] licenses")


def _capabilities(facts: Manifest, unit: PlannedUnit) -> Iterator[str]:
    """Every GPU that it runs on, since ferrum looks for the exact one."""
    for gpu in (Gpu(Arch(number)) for number in CAPABILITIES):
        # A unit without kernels would run on any.
        planned = any(target.arch.ptx_runs_on(gpu.arch) for target in unit.targets)
        if planned and judge(facts.containers, gpu).ok and not wrong_processor(facts.machine, gpu):
            yield str(gpu.arch)

"""What a checkout of ferrum asks of each unit, and whether the unit is that."""

from codecs import BOM_UTF8
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec

from kbuild.builder.tree import read_source
from kbuild.errors import InvalidArtifact, UnreadableInput
from kbuild.llm.ferrum_set.descriptor import CONTRACT
from kbuild.llm.ferrum_set.records import (
    AbiContract,
    OperationBinding,
    PackageDefinition,
    ProviderCatalog,
)
from kbuild.recipe.model import Unit

UNITS = ("marlin", "vllm_marlin", "vllm_moe_marlin", "vllm_paged_attention_v2")

_CONTRACT = "native-operators/abi/ferrum-native-abi-v2.json"
_DEFINITIONS = "native-operators/cuda/package-definitions"
_CATALOG = "native-operators/provider-catalog.json"
_MATCHING = "ferrum's commit 073cbb0f has the interface that kbuild implements"
_EXPORTED = "the engine's example runtime_vnext_cuda_catalog_input writes it"

_Record = TypeVar("_Record")


class OperatorPackage(NamedTuple):
    definition: PackageDefinition
    bindings: list[OperationBinding]


class Checkout(NamedTuple):
    catalog: ProviderCatalog
    packages: dict[str, OperatorPackage]  # by unit


def read_checkout(folder: Path, units: Mapping[str, Unit]) -> Checkout:
    contract = _read(folder / _CONTRACT, AbiContract, f"--ferrum takes a checkout; {_MATCHING}")
    files = {name: folder / _DEFINITIONS / f"{name.replace('_', '-')}.json" for name in units}
    definitions = {name: _read(file, PackageDefinition, _MATCHING) for name, file in files.items()}
    differences = list(_contract_differences(contract))
    for name, unit in units.items():
        differences += _unit_differences(name, unit, definitions[name])
    if differences:
        raise InvalidArtifact(str(folder), "; ".join([*differences, _MATCHING]))

    catalog = _read(folder / _CATALOG, ProviderCatalog, _EXPORTED)
    packages = {
        name: OperatorPackage(definition, _bindings(definition, catalog, str(files[name])))
        for name, definition in definitions.items()
    }
    if not any(package.bindings for package in packages.values()):
        reason = f"it binds no operation to {' or '.join(units)}, and takes no set without one"
        raise InvalidArtifact(str(folder), f"{reason}; build more units")
    return Checkout(catalog, packages)


def _read(path: Path, kind: type[_Record], if_missing: str) -> _Record:
    if (text := read_source(path)) is None:
        raise UnreadableInput(str(path), f"there is no such file; {if_missing}")
    try:
        return msgspec.json.decode(text.removeprefix(BOM_UTF8).decode(), type=kind)
    except UnicodeDecodeError as error:
        raise UnreadableInput(str(path), "it is not UTF-8 text") from error
    except (msgspec.DecodeError, RecursionError) as error:
        raise UnreadableInput(str(path), str(error)) from error


def _contract_differences(contract: AbiContract) -> Iterator[str]:
    for field in AbiContract.__struct_fields__:
        if (theirs := getattr(contract, field)) != (ours := getattr(CONTRACT, field)):
            yield f"its ABI contract has the {field} {theirs}, not {ours}"


def _unit_differences(name: str, unit: Unit, asked: PackageDefinition) -> Iterator[str]:
    if asked.operator != unit.operator:
        yield f"it calls {name} {asked.operator}, not {unit.operator}"
    if (version := asked.operator_abi_version) != str(unit.abi_version):
        yield f"it wants operator ABI {version} of {name}, not {unit.abi_version}"
    bound = (each for binding in asked.provider_bindings for each in binding.entrypoints)
    if lacking := sorted({*asked.required_exports, *bound} - {*unit.exports}):
        yield f"it wants {', '.join(lacking)}, which {name} lacks"
    # That is another revision of the interface, whose arguments may differ too.
    if surplus := sorted({*unit.exports} - {*asked.required_exports}):
        yield f"it does not know {', '.join(surplus)}, which {name} exports"


def _bindings(
    definition: PackageDefinition, catalog: ProviderCatalog, source: str
) -> list[OperationBinding]:
    """The definition names providers, and the catalog has their versions and fingerprints."""
    rows = {(row.operation_id, row.provider_id): row for row in catalog.providers}
    entrypoints: dict[tuple[str, str], set[str]] = {}
    for each in definition.provider_bindings:
        entrypoints.setdefault((each.operation_id, each.provider_id), set()).update(
            each.entrypoints
        )
    if absent := sorted(entrypoints.keys() - rows.keys()):
        operation, provider = absent[0]
        raise InvalidArtifact(
            source,
            f"it binds {provider} for {operation}, which {_CATALOG} lacks; "
            "write the catalog again, from this checkout and with the features that you build",
        )
    return [
        OperationBinding(
            operation_id=row.operation_id,
            operation_contract_version=row.operation_contract_version,
            provider_id=row.provider_id,
            provider_version=row.provider_version,
            provider_implementation_fingerprint=row.provider_implementation_fingerprint,
            entrypoints=sorted(entrypoints[key]),
        )
        for key, row in rows.items()
        if key in entrypoints
    ]

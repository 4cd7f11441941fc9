"""ferrum's JSON files, under its names and in its order: a digest depends on the fields' order."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

NATIVE_ABI = "2"

Sha256 = Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]
OperationId = Annotated[str, Meta(pattern=r"\Aoperation\.[A-Za-z0-9._-]*\Z")]
ProviderId = Annotated[str, Meta(pattern=r"\Aprovider\.cuda\.[A-Za-z0-9._-]*\Z")]


def canonical(record: object) -> bytes:
    """As the engine writes a record before it hashes it."""
    return msgspec.json.format(msgspec.json.encode(record), indent=2) + b"\n"


# What kbuild reads


class DescriptorField(Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    c_type: str

    def __repr__(self) -> str:
        return f"{self.c_type} {self.name}"


class AbiContract(Struct, frozen=True, forbid_unknown_fields=True):
    schema_version: int
    ferrum_native_abi_version: str
    descriptor_struct: str
    descriptor_symbol_policy: str
    descriptor_fields: tuple[DescriptorField, ...]


class ContractVersion(Struct, frozen=True):
    major: Annotated[int, Meta(ge=1, le=0xFFFF)]
    minor: Annotated[int, Meta(ge=0, le=0xFFFF)]


class CatalogRow(Struct, frozen=True, forbid_unknown_fields=True):
    operation_id: OperationId
    operation_contract_version: ContractVersion
    operation_fingerprint: Sha256
    provider_id: ProviderId
    provider_version: ContractVersion
    provider_implementation_fingerprint: Sha256


class ProviderCatalog(Struct, frozen=True, forbid_unknown_fields=True):
    schema_version: Literal[1]
    backend: Literal["cuda"]
    providers: tuple[CatalogRow, ...]

    def __post_init__(self) -> None:
        keys = [(row.operation_id, row.provider_id) for row in self.providers]
        if keys != sorted(set(keys)):
            raise ValueError("its providers are not sorted and unique, as the engine writes them")


class AskedBinding(Struct, frozen=True):
    operation_id: OperationId
    provider_id: ProviderId
    entrypoints: Annotated[tuple[str, ...], Meta(min_length=1)]


class PackageDefinition(Struct, frozen=True):
    schema_version: Literal[1]
    operator: str
    operator_abi_version: str
    backend: Literal["cuda"]
    provider_bindings: tuple[AskedBinding, ...]
    required_exports: tuple[str, ...]


# What kbuild writes


class OperationBinding(Struct, frozen=True):
    operation_id: str
    operation_contract_version: ContractVersion
    provider_id: str
    provider_version: ContractVersion
    provider_implementation_fingerprint: str
    entrypoints: list[str]


class SourcePackage(Struct, frozen=True):
    kind: str
    revision: str
    sha256: str


class BuildSummary(Struct, frozen=True):
    builder_sha: str
    elapsed_ms: int
    nvcc_version: str
    host_compiler: str


class OperatorManifest(Struct, frozen=True, kw_only=True):
    schema_version: int = 3
    operator: str
    operator_abi_version: str
    ferrum_native_abi_version: str = NATIVE_ABI
    backend: str = "cuda"
    cuda_toolkit: str
    cuda_runtime_min: str
    compute_capabilities: list[str]
    source_package: SourcePackage
    inputs_sha256: str
    binary_sha256: str
    linkage: str = "dynamic"
    g03_catalog_sha256: str
    abi_contract_sha256: str
    descriptor_export: str
    operation_bindings: list[OperationBinding]
    exports: list[str]
    license_files: list[str]
    build_summary: BuildSummary


class Evidence(Struct, frozen=True):
    path: str
    sha256: str
    size_bytes: int


class LockEntry(Struct, frozen=True, kw_only=True):
    operator: str
    backend: str
    manifest_path: str
    manifest: Evidence
    artifact_path: str
    operator_abi_version: str
    ferrum_native_abi_version: str
    source_package_sha256: str
    inputs_sha256: str
    package_spec: Evidence
    g03_catalog: Evidence
    abi_contract: Evidence
    source_build_receipt: Evidence
    source_build_plan: Evidence
    source_build_inputs: list[Evidence]
    source_build_logs: list[Evidence]
    source_archive_sha256: str
    package_receipt: Evidence
    package_build_logs: list[Evidence]
    license_files: list[Evidence]
    binary_sha256: str
    abi_contract_sha256: str
    descriptor_export: str
    required_exports: list[str]
    operation_bindings: list[OperationBinding]
    system_libraries: list[str]

    @property
    def paths(self) -> list[str]:
        values = msgspec.structs.astuple(self)
        flat = (one for each in values for one in (each if isinstance(each, list) else [each]))
        return [self.artifact_path, *(one.path for one in flat if isinstance(one, Evidence))]


class SetLock(Struct, frozen=True, kw_only=True):
    schema_version: int = 5
    g03_catalog_sha256: str
    artifacts: list[LockEntry]

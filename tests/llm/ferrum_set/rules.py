"""What the ferrum engine requires of a set, as read from its source. It uses nothing of kbuild's.

The sources are `artifact_set.rs`, `resolver.rs` and `build_unit.rs` of the crate ferrum-native-ops,
`native_operator.rs` of ferrum-types, and for the live catalog `native_ops.rs` of ferrum-kernels.
"""

import json
import re
from pathlib import PurePosixPath

from tests.llm.ferrum_set.checkouts import CATALOG, as_the_engine_writes, definition
from tests.support.programs import run
from tests.support.projects import sha256

LOCK = "native-operator-set.lock.json"

FILES = ("manifest", "package_spec", "g03_catalog", "abi_contract", "package_receipt")
FILES += ("source_build_receipt", "source_build_plan")
LISTS = ("source_build_inputs", "source_build_logs", "package_build_logs", "license_files")
DIGESTS = ("source_package", "inputs", "source_archive", "binary", "abi_contract")
REPEATED = ("operator", "backend", "operator_abi_version", "ferrum_native_abi_version")
REPEATED += ("inputs_sha256", "binary_sha256", "abi_contract_sha256")
REPEATED += ("descriptor_export", "operation_bindings")
SYSTEM_LIBRARIES = ["cuda_driver", "cuda_runtime", "cublas", "cublas_lt", "std_cxx"]
IDENTITY = ("operation_id", "operation_contract_version", "provider_id", "provider_version")
IDENTITY += ("provider_implementation_fingerprint",)


def broken_rules(folder, checkout, gpu="sm_89"):
    """`checkout` is what `checkout_files` gives."""
    lock = json.loads((folder / LOCK).read_text())
    verdicts = list(_of_the_lock(lock, checkout))
    for entry in lock["artifacts"]:
        manifest = json.loads((folder / entry["manifest_path"]).read_text())
        verdicts += _of_an_entry(entry, lock, folder)
        verdicts += _of_a_manifest(manifest, gpu)
        verdicts += _between(entry, manifest, lock, checkout)
        verdicts += _of_a_library(folder / entry["artifact_path"], manifest)
    return {rule for rule, holds in verdicts if not holds}


def _of_the_lock(lock, checkout):
    entries = lock["artifacts"]
    names = [PurePosixPath(each["artifact_path"]).name for each in entries]
    yield "lock schema", lock["schema_version"] == 5
    yield "operators in order", _ascends([each["operator"] for each in entries])
    yield "some binding", any(each["operation_bindings"] for each in entries)
    yield "distinct link names", len(set(names)) == len(names)
    live = as_the_engine_writes(checkout[CATALOG])
    yield "live catalog", lock["g03_catalog_sha256"] == sha256(live)


def _of_an_entry(entry, lock, folder):
    evidence = [entry[name] for name in FILES] + [one for name in LISTS for one in entry[name]]
    for path in (entry["manifest_path"], entry["artifact_path"], *(e["path"] for e in evidence)):
        yield "paths inside", _is_relative(path) and folder in (folder / path).resolve().parents
    for each in evidence:
        data = (folder / each["path"]).read_bytes()
        yield "evidence not empty", each["size_bytes"] > 0
        yield "evidence size", each["size_bytes"] == len(data)
        yield "evidence digest", each["sha256"] == sha256(data)
    yield "evidence lists", all(_ascends([e["path"] for e in entry[name]]) for name in LISTS)
    yield "lock digests", all(_is_digest(entry[f"{name}_sha256"]) for name in DIGESTS)
    yield "manifest pinned", entry["manifest"]["path"] == entry["manifest_path"]
    yield "catalog pinned", entry["g03_catalog"]["sha256"] == lock["g03_catalog_sha256"]
    yield "contract pinned", entry["abi_contract"]["sha256"] == entry["abi_contract_sha256"]
    yield "required exports in order", _ascends(entry["required_exports"])
    libraries = entry["system_libraries"]
    yield "system libraries", libraries == [each for each in SYSTEM_LIBRARIES if each in libraries]


def _of_a_manifest(manifest, gpu):
    summary, source = manifest["build_summary"], manifest["source_package"]
    exports, descriptor = manifest["exports"], manifest["descriptor_export"]
    texts = [manifest["cuda_toolkit"], manifest["cuda_runtime_min"], source["kind"]]
    texts += [source["revision"], summary["nvcc_version"], summary["host_compiler"]]
    yield "manifest schema", manifest["schema_version"] == 3
    yield "native ABI", manifest["ferrum_native_abi_version"] == "2"
    yield "backend", manifest["backend"] == "cuda"
    yield "texts", all(text.strip() for text in texts)
    yield "builder", re.fullmatch("[0-9a-f]{40}|[0-9a-f]{64}", summary["builder_sha"])
    yield "elapsed", type(summary["elapsed_ms"]) is int and summary["elapsed_ms"] >= 0
    yield "capabilities", all(each.startswith("sm_") for each in manifest["compute_capabilities"])
    yield "the GPU", gpu in manifest["compute_capabilities"]
    yield "exports", _ascends(exports) and all(map(str.isidentifier, exports))
    yield "descriptor exported", descriptor in exports
    yield (
        "descriptor namespaced",
        not re.fullmatch("ferrum_native_op_(init|descriptor)", descriptor),
    )
    licences = manifest["license_files"]
    yield "licences", _ascends(licences) and all(map(_is_relative, licences))
    bindings = manifest["operation_bindings"]
    keys = [(each["operation_id"], each["provider_id"]) for each in bindings]
    yield "bindings in order", keys == sorted(set(keys))
    for each in bindings:
        yield "entrypoints", _ascends(each["entrypoints"]) and {*each["entrypoints"]} <= {*exports}


def _between(entry, manifest, lock, checkout):
    yield "entry repeats manifest", all(entry[name] == manifest[name] for name in REPEATED)
    yield "source pinned", entry["source_package_sha256"] == manifest["source_package"]["sha256"]
    yield "one catalog", manifest["g03_catalog_sha256"] == lock["g03_catalog_sha256"]
    yield "required exports", {*entry["required_exports"]} <= {*manifest["exports"]}
    asked = checkout[definition(entry["operator"].removeprefix("ferrum.cuda."))]
    yield "operator ABI", manifest["operator_abi_version"] == asked["operator_abi_version"]
    yield "the engine's exports", {*asked["required_exports"]} <= {*manifest["exports"]}
    # A live row has well-formed names and versions, and is the same for every operator.
    live = [[row[name] for name in IDENTITY] for row in checkout[CATALOG]["providers"]]
    for each in manifest["operation_bindings"]:
        yield "live provider", [each[name] for name in IDENTITY] in live


def _of_a_library(path, manifest):
    yield "linkage", manifest["linkage"] == "dynamic" and re.fullmatch(r"lib.+\.so", path.name)
    yield "library digest", sha256(path.read_bytes()) == manifest["binary_sha256"]
    defined = re.findall(r"(?m) [^Uuwv] (\w+)$", run("nm", "-g", path).stdout)
    yield "symbol table", {*manifest["exports"]} <= {*defined}


def _ascends(items):
    return bool(items) and items == sorted(set(items))


def _is_digest(text):
    return re.fullmatch("[0-9a-f]{64}", text)


def _is_relative(path):
    return path and not path.startswith("/") and ".." not in path.split("/")

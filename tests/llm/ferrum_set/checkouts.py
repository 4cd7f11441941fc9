"""What kbuild reads of a checkout of ferrum, made up for a recipe."""

import json

from tests.support.projects import sha256

UNITS = ("marlin", "vllm_marlin", "vllm_moe_marlin", "vllm_paged_attention_v2")
CONTRACT = "native-operators/abi/ferrum-native-abi-v2.json"
CATALOG = "native-operators/provider-catalog.json"


def definition(unit):
    return f"native-operators/cuda/package-definitions/{unit.replace('_', '-')}.json"


def as_the_engine_writes(document):
    return f"{json.dumps(document, indent=2)}\n".encode()


def checkout_files(recipe):
    """As in ferrum, `marlin` is bound to nothing. Each other unit has two bindings."""
    texts = ("operator_name", "operator_abi_version", "g03_catalog_sha256", "abi_contract_sha256")
    fields = dict.fromkeys(("struct_size", "ferrum_native_abi_version"), "uint32_t")
    fields |= dict.fromkeys(texts, "const char *")
    bound = {unit: [f"{unit}_a", f"{unit}_b"] * (unit != "marlin") for unit in UNITS}
    operations = sorted(["unbound", *(name for names in bound.values() for name in names)])
    files = {
        CONTRACT: {
            "schema_version": 1,
            "ferrum_native_abi_version": "2",
            "descriptor_struct": "FerrumNativeOperatorDescriptorV2",
            "descriptor_symbol_policy": "operator_namespaced",
            "descriptor_fields": [{"name": name, "c_type": kind} for name, kind in fields.items()],
        },
        CATALOG: {
            "schema_version": 1,
            "backend": "cuda",
            "providers": [_provider(name, index) for index, name in enumerate(operations)],
        },
    }
    for unit, names in bound.items():
        exports = sorted(recipe.units[unit].exports)
        files[definition(unit)] = {
            "schema_version": 1,
            "operator": f"ferrum.cuda.{unit}",
            "operator_abi_version": "1",
            "backend": "cuda",
            "compute_capabilities": ["sm_89"],
            "provider_bindings": [
                {
                    "operation_id": f"operation.{name}",
                    "provider_id": f"provider.cuda.{name}",
                    "entrypoints": exports[::-1],
                }
                for name in reversed(names)
            ],
            "required_exports": exports,
        }
    return files


def write_checkout(folder, files, save=as_the_engine_writes):
    for name, document in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(document if isinstance(document, bytes) else save(document))
    return folder


def _provider(name, index):
    return {
        "operation_id": f"operation.{name}",
        "operation_contract_version": {"major": 1, "minor": index},
        "operation_fingerprint": sha256(f"operation {name}".encode()),
        "provider_id": f"provider.cuda.{name}",
        "provider_version": {"major": 2 + index, "minor": 0},
        "provider_implementation_fingerprint": sha256(f"provider {name}".encode()),
    }

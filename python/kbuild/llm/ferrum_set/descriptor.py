"""The function by which a library tells ferrum what it is."""

import hashlib

from kbuild.builder.compile.jobs import Addition
from kbuild.llm.ferrum_set.records import (
    NATIVE_ABI,
    AbiContract,
    DescriptorField,
    ProviderCatalog,
    canonical,
)
from kbuild.recipe.model import Unit

_NUMBERS = ("struct_size", "ferrum_native_abi_version")
_TEXTS = ("operator_name", "operator_abi_version", "g03_catalog_sha256", "abi_contract_sha256")

CONTRACT = AbiContract(
    schema_version=1,
    ferrum_native_abi_version=NATIVE_ABI,
    descriptor_struct="FerrumNativeOperatorDescriptorV2",
    descriptor_symbol_policy="operator_namespaced",
    descriptor_fields=(
        *(DescriptorField(name, "uint32_t") for name in _NUMBERS),
        *(DescriptorField(name, "const char *") for name in _TEXTS),
    ),
)


def descriptor(name: str, unit: Unit, catalog: ProviderCatalog) -> Addition:
    symbol, struct = f"ferrum_native_{name}_descriptor_v2", CONTRACT.descriptor_struct
    digests = (hashlib.sha256(canonical(each)).hexdigest() for each in (catalog, CONTRACT))
    lines = [
        "#include <stdint.h>",
        f"struct {struct} {{",
        *(f"  {field.c_type} {field.name};" for field in CONTRACT.descriptor_fields),
        "};",
        f'extern "C" const {struct}* {symbol}(void) {{',
        f"  static const {struct} descriptor = {{",
        f"      sizeof descriptor, {NATIVE_ABI},",
        *(f'      "{text}",' for text in (unit.operator, unit.abi_version, *digests)),
        "  };",
        "  return &descriptor;",
        "}",
    ]
    return Addition("".join(f"{line}\n" for line in lines).encode(), (symbol,))

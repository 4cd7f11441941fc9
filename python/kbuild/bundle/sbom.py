"""A bundle's bill of materials, in CycloneDX. It holds no time or chance, so it reproduces."""

import json
import uuid
from collections.abc import Sequence
from typing import Any

from kbuild.bundle.manifest import Manifest
from kbuild.trust.statement import Material, Product

# Chosen at random, once: the namespace of kbuild's name-based serial numbers.
_SERIAL_NUMBERS = uuid.UUID("f842e2da-9cbb-4d69-acff-350813915fe1")


def bill_of_materials(
    product: Product, manifests: Sequence[Manifest], materials: Sequence[Material]
) -> bytes:
    components = [*map(_unit, manifests), *map(_material, materials)]
    tools = sorted({tool for manifest in manifests for tool in manifest.toolchain.items()})
    document = {
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "version": 1,
        "metadata": {
            "component": {
                "type": "library",
                "bom-ref": "bundle",
                "name": product.name,
                "version": product.version,
            },
            "tools": {
                "components": [
                    {"type": "application", "name": name, "version": version}
                    for name, version in tools
                ]
            },
        },
        "components": components,
        "dependencies": [{"ref": "bundle", "dependsOn": [each["bom-ref"] for each in components]}],
    }
    document["serialNumber"] = uuid.uuid5(_SERIAL_NUMBERS, json.dumps(document)).urn
    return json.dumps(document, indent=2).encode() + b"\n"


def _unit(manifest: Manifest) -> dict[str, Any]:
    return {
        "type": "library",
        "bom-ref": f"unit:{manifest.unit}",
        "name": manifest.library,
        "hashes": [{"alg": "SHA-256", "content": manifest.sha256}],
        "properties": [
            {"name": "kbuild:operator", "value": manifest.operator},
            *({"name": "kbuild:needs", "value": library} for library in manifest.needed),
        ],
    }


def _material(material: Material) -> dict[str, Any]:
    component: dict[str, Any] = {
        "type": "library",
        "bom-ref": f"source:{material.name}:{material.sha256}",
        "name": material.name,
        "version": material.version,
        "hashes": [{"alg": "SHA-256", "content": material.sha256}],
    }
    if material.license:
        component["licenses"] = [{"expression": material.license}]
    if material.purl:
        component["purl"] = material.purl
    return component

"""The variants of the bundle under test, for parametrising: a fuller bundle is tested in full."""

import os
import tomllib
from dataclasses import dataclass
from pathlib import Path

from tests.llm.kernels.caches import CacheFormat
from tests.llm.kernels.layers import Format

# Read while tests are collected, before their environment is cleared.
BUNDLE = os.environ.get("KBUILD_TEST_BUNDLE")


@dataclass(frozen=True)
class Variant:
    unit: str
    name: str
    format: Format | CacheFormat

    def __str__(self):
        return f"{self.unit}-{self.name}"


def _format(traits):
    if traits["operation"] == "attention":
        return CacheFormat(traits["head_size"], traits["activation"], traits["kv"])
    return Format(traits["weight"], traits["group"], traits["activation"])


def variants_of(*units):
    manifests = {unit: Path(BUNDLE or "", f"{unit}.manifest.toml") for unit in units}
    return [
        Variant(unit, variant["name"], _format(variant["traits"]))
        for unit, manifest in manifests.items()
        if manifest.exists()
        for variant in tomllib.loads(manifest.read_text())["variants"]
    ]


CLASSIC = variants_of("marlin")
LINEAR = variants_of("vllm_marlin")
EXPERTS = variants_of("vllm_moe_marlin", "vllm_moe_marlin_ext")
ATTENTION = variants_of("vllm_paged_attention_v2", "vllm_paged_attention_ext")
FEATURED_ATTENTION = variants_of("vllm_attention")

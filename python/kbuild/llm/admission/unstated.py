"""The traits that a variant has where it states none: those of the built-in units.

Bundles of kbuild 0.1 rely on them. No other part of admission knows an export's or a unit's name.
"""

from collections.abc import Collection, Mapping

from kbuild.llm.formats import MARLIN_TILES
from kbuild.recipe.model import Trait

_CLASSIC = "marlin_cuda"
_LATER_EXPERTS = "ferrum_vllm_marlin_moe_ext"
_PRODUCT: dict[str, Trait] = {
    "tiles": " ".join(f"{k}x{n}" for k, n in MARLIN_TILES),
    "repack": "ferrum_vllm_gptq_marlin_repack",
    "block_repack": "ferrum_block_fp8_group128_repack",
}


def unstated_traits(
    unit: str, stated: Mapping[str, Trait], exported: Collection[str]
) -> dict[str, Trait]:
    activation, weight = stated.get("activation"), stated.get("weight")
    traits: dict[str, Trait] = {"preferred": int(unit.startswith("vllm_"))}
    match stated.get("operation"):
        case "linear":
            is_later = int(_CLASSIC not in exported)
            traits |= {**_PRODUCT, "act_order": is_later, "scratch": is_later}
            traits["exports"] = f"ferrum_marlin_mm {_CLASSIC}"
        case "experts":
            kind = "" if weight in ("u4b8", "u4") else f"{weight}_"
            traits |= {**_PRODUCT, "exports": f"ferrum_vllm_marlin_moe_{kind}{activation}"}
            traits["bias"] = int(weight == "mxfp4" or _LATER_EXPERTS in exported)
        case _:
            shape = f"{activation}_h{stated.get('head_size')}_b16"
            ends = (f"v1_{shape}", f"v2_{shape}", "ext")
            traits["exports"] = " ".join(f"ferrum_vllm_paged_attention_{end}" for end in ends)
    return traits

"""The scheme that a checkpoint's `quant_method` and its other settings declare."""

from collections.abc import Callable
from typing import ClassVar

from kbuild.llm import formats
from kbuild.llm.formats import foreign
from kbuild.llm.formats.compressed_tensors import compressed_tensors_scheme
from kbuild.llm.formats.doubts import doubt, doubts_in
from kbuild.llm.formats.integer_schemes import (
    AUTO_ROUND_RECORDS,
    auto_round_scheme,
    awq_scheme,
    gptq_scheme,
)
from kbuild.llm.formats.modelopt import modelopt_scheme
from kbuild.llm.formats.scheme import WEIGHT_ONLY, Method, Scheme, listed
from kbuild.llm.formats.settings import Json, Size, parse, words

# Each has a packing or a code book of its own.
_OTHER_METHODS = words("""
    aqlm bitnet bitsandbytes eetq exl2 exl3 gguf higgs hqq quanto spqr squeezellm torchao vptq
""")


class _Fp8(Method, frozen=True, kw_only=True):
    # `modules_to_convert` names embedding tables, which are the engine's.
    RECORDS = AUTO_ROUND_RECORDS | words("""
        act_bits act_per_tensor activation_scale_ub dequantize modules_to_convert weight_per_tensor
    """)
    VALUES: ClassVar = {
        "activation_scheme": ("dynamic", "static", "none"),
        "kv_cache_scheme": ("dynamic", "static"),
        "scale_fmt": ("float", "ue8m0"),  # powers of two, in whichever type the header gives
        "expert_dtype": ("fp8",),
        "is_checkpoint_fp8_serialized": ("true",),
        "bits": ("8",),
        "sym": ("true",),
        "data_type": ("fp", "fp8"),
        "group_size": ("-1", "[128, 128]"),
        "packing_format": ("fp8", "auto_round:fp8"),
    }

    fmt: str = "e4m3"
    weight_block_size: tuple[Size, Size] | None = None


class _Mxfp4(Method, frozen=True, kw_only=True):
    RECORDS = frozenset({"dequantize"})


def read_scheme(settings: Json, source: str) -> Scheme:
    if not settings:
        return Scheme()
    declared = parse(settings, Method, source)
    method = declared.quant_method or ("modelopt" if "quant_algo" in settings else "")
    if reader := _READERS.get(method.lower().replace("_", "-")):
        return reader(settings, source)
    # Merging an adapter often leaves bitsandbytes' settings on weights that are plain again.
    stale = method == "bitsandbytes"
    return Scheme(
        base=(
            foreign(method)
            if method.lower().replace("-", "_") in _OTHER_METHODS
            else foreign(
                f"quant_method {method}" if method else "a quantisation that names no quant_method",
                is_unknown=True,
            )
        ),
        rules=(declared.skipped(source),),
        unknown_method=None if stale else doubt(("quant_method",), method, source),
    )


def _fp8(settings: Json, source: str) -> Scheme:
    fp8 = parse(settings, _Fp8, source)
    is_e4m3 = formats.element_type(fp8.fmt) == "fp8"
    return Scheme(
        base=formats.fp8(fp8.weight_block_size) if is_e4m3 else foreign(f"FP8 of fmt {fp8.fmt}"),
        rules=(fp8.skipped(source),),
        quantises_head=fp8.lm_head,
        notes=(WEIGHT_ONLY,),
        doubts=tuple(doubts_in(fp8, settings)),
    )


def _mxfp4(settings: Json, source: str) -> Scheme:
    """This method quantises the experts and nothing else."""
    mxfp4, base = parse(settings, _Mxfp4, source), formats.MXFP4_FORMAT
    return Scheme(
        base=base,
        rules=(mxfp4.skipped(source), (listed(["experts"], source), base)),
        only_by_rule=True,
        doubts=tuple(doubts_in(mxfp4, settings)),
    )


_READERS: dict[str, Callable[[Json, str], Scheme]] = {
    "gptq": gptq_scheme,
    "gptq-marlin": gptq_scheme,
    "marlin": gptq_scheme,
    "awq": awq_scheme,
    "awq-marlin": awq_scheme,
    "auto-round": auto_round_scheme,
    "compressed-tensors": compressed_tensors_scheme,
    "fp8": _fp8,
    "fbgemm-fp8": _fp8,
    "mxfp4": _mxfp4,
    "modelopt": modelopt_scheme,
    "modelopt-fp4": modelopt_scheme,
}

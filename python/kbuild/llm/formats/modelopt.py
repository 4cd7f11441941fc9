"""The scheme of a checkpoint that NVIDIA's ModelOpt exported."""

from typing import ClassVar

from kbuild.llm import formats
from kbuild.llm.formats import FOREIGN, UNQUANTISED, Format, foreign
from kbuild.llm.formats.compressed_tensors import CacheScheme, Group, group_format
from kbuild.llm.formats.doubts import Accounted, doubt, doubts_in
from kbuild.llm.formats.scheme import WEIGHT_ONLY, Scheme, listed
from kbuild.llm.formats.settings import Json, parse

_MIXED = "MIXED_PRECISION"
_WEIGHT_ONLY_NVFP4 = "W4A16_NVFP4"
_OTHER_ALGORITHMS = ("INT8", "W8A8", "W4A8", "W4A16_AWQ", "NVFP4_AWQ", "MXFP8")


class _Algorithm(Accounted, frozen=True, kw_only=True):
    VALUES: ClassVar = {"has_zero_point": ("false",), "pre_quant_scale": ("false",)}

    quant_algo: str | None = None
    group_size: int | None = None

    @property
    def name(self) -> str:
        return (self.quant_algo or "").upper()

    @property
    def weights(self) -> Format:
        if self.name in ("", _MIXED):
            return UNQUANTISED
        if self.name in ("FP8", "FP8_PER_CHANNEL_PER_TOKEN"):
            return formats.fp8()
        if self.name not in ("NVFP4", _WEIGHT_ONLY_NVFP4):
            is_unknown = not self.name.startswith(_OTHER_ALGORITHMS)
            return foreign(f"ModelOpt with quant_algo {self.quant_algo}", is_unknown=is_unknown)
        if self.group_size not in (None, formats.NVFP4.block):
            return foreign(f"NVFP4 with group_size {self.group_size}")
        return formats.NVFP4_FORMAT


class _ModelOpt(_Algorithm, frozen=True, kw_only=True):
    RECORDS = frozenset({"producer", "quant_library", "quant_method"})

    quantized_layers: dict[str, _Algorithm] = {}
    config_groups: dict[str, Group] = {}
    kv_cache_quant_algo: str = ""
    kv_cache_scheme: CacheScheme | str = ""
    exclude_modules: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()


def modelopt_scheme(settings: Json, source: str) -> Scheme:
    declared = parse(settings, _ModelOpt, source)
    base = declared.weights
    if declared.name == _MIXED and not declared.quantized_layers:
        base = foreign(f"ModelOpt {_MIXED} with no quantized_layers")
    cache = declared.kv_cache_scheme or declared.kv_cache_quant_algo
    if not (declared.name or declared.quantized_layers or cache):
        base = foreign("ModelOpt with no quant_algo", is_unknown=True)
    layers: dict[Format, list[str]] = {}
    for name, algorithm in declared.quantized_layers.items():
        layers.setdefault(algorithm.weights, []).append(name)
    rules = [
        (listed(declared.exclude_modules + declared.ignore, source, globs=True), UNQUANTISED),
        *((listed(names, source, globs=True), format) for format, names in layers.items()),
    ]

    doubts = list(doubts_in(declared, settings))
    # The groups say the same again, in the words of compressed-tensors.
    named = {base, UNQUANTISED, *layers}
    if all(format.layout != FOREIGN for format in named):
        doubts += (
            doubt(("config_groups", name, "weights"), settings["config_groups"][name]["weights"])
            for name, group in declared.config_groups.items()
            if group_format(group) not in named
        )
    return Scheme(
        base=base,
        rules=tuple(rules),
        kv_dtype=cache.lower() or None if isinstance(cache, str) else cache.dtype,
        notes=(WEIGHT_ONLY,) if declared.name not in ("", _WEIGHT_ONLY_NVFP4) else (),
        doubts=tuple(doubts),
    )

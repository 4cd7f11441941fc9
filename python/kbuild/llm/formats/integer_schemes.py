"""The schemes of GPTQ, AWQ and auto-round, whose producers write each other's keys."""

import re
from typing import Any, ClassVar, TypeVar

from kbuild.llm import formats
from kbuild.llm.formats import UNQUANTISED, Format, foreign, integers
from kbuild.llm.formats.doubts import Accounted, doubts_in, spelled
from kbuild.llm.formats.scheme import (
    WEIGHT_ONLY,
    Method,
    Modules,
    Pattern,
    Rule,
    Scheme,
    has_wildcard,
    listed,
)
from kbuild.llm.formats.settings import Bits, Json, parse, without_nulls, words

_GPTQ_RECORDS = words("""
    act_group_aware batch_size block_name_to_quantize cache_block_outputs damp_auto_increment
    damp_percent dataset device foem gptaq hessian hyb_act max_input_length meta
    model_file_base_name model_name_or_path model_seqlen module_name_preceding_first_block mse
    offload_to_disk offload_to_disk_path pack_impl pad_token_id tokenizer true_sequential v2
    v2_alpha
""")
_ENGINE_CHOICES = words("""
    disable_exllama disable_exllamav2 do_fuse exllama_config exllama_version fuse_max_seq_len
    modules_to_fuse target_backend use_cuda_fp16 use_exllama
""")
AUTO_ROUND_RECORDS = words("""
    act_data_type act_dynamic act_group_size act_sym amp autoround_version batch_size
    block_name_to_quantize dataset enable_minmax_tuning enable_norm_bias_tuning
    enable_quanted_input gradient_accumulate_steps iters low_gpu_mem_usage lr minmax_lr model_free
    n_samples nsamples provider quant_block_list seqlen static_attention_granularity
    static_kv_granularity supported_types to_quant_block_names train_bs use_quant_input
""")
# The one that is missing, llm-awq, has a packing of its own.
_AWQ_BACKENDS = words("""
    auto auto_trainable autoawq exllama_v1 exllama_v2 gemm gemm_triton gemv gemv_fast machete
    marlin torch_awq torch_fused_awq
""")
_AUTO_ROUND_PACKINGS = {
    "auto": "gptq",
    "auto_round:auto_gptq": "gptq",
    "auto_round:gptq": "gptq",
    "auto_round": "gptq_v2",
    "auto_round:gptqmodel": "gptq_v2",
    "auto_round:auto_awq": "gemm",
    "auto_round:awq": "gemm",
}


class _Activation(Accounted, frozen=True):
    RECORDS = words("attention global_scales mlp recipe")
    VALUES: ClassVar = {"mode": ("w4afp8", "w4a_nvfp4")}


class _Integers(Method, frozen=True, kw_only=True):
    RECORDS = _GPTQ_RECORDS | _ENGINE_CHOICES | AUTO_ROUND_RECORDS | {"backend"}
    VALUES: ClassVar[dict[str, Any]] = {
        "act_bits": ("16", "32"),
        "scale_dtype": formats.SCALE_TYPES,
        "static_kv_dtype": ("fp8", "float8_e4m3fn"),
    }

    bits: Bits = 4
    group_size: int = 128
    sym: bool = True
    desc_act: bool = False
    static_groups: bool = False
    data_type: str = "int"
    pack_dtype: str = "int32"
    checkpoint_format: str = ""
    format: str = ""
    activation: _Activation | None = None
    dynamic: dict[str, dict[str, Any] | None] = {}
    modules_in_block_to_quantize: tuple[tuple[str, ...] | str, ...] = ()

    @property
    def weights(self) -> Format:
        if self.data_type not in ("int", "int_sym", "int_asym"):
            return foreign(f"{self.quant_method} with data_type {self.data_type}")
        if spelled(self.pack_dtype) != "int32":
            return foreign(f"{self.quant_method} with pack_dtype {self.pack_dtype}")
        return self._packed()

    def _packed(self) -> Format:
        raise NotImplementedError

    def _packing(self, usual: str, *other_spellings: str) -> str:
        """Keys that disagree give a name that no packing has."""
        stated = {each.lower() for each in (self.checkpoint_format, self.format, *other_spellings)}
        return " and ".join(sorted(stated - {""})) or usual

    def _as_gptq(self) -> Format:
        # Static groups are fixed before the rows are reordered, so each row stays in its own.
        act_order = self.desc_act and not self.static_groups
        return integers(
            formats.GPTQ, self.bits, self.group_size, symmetric=self.sym, act_order=act_order
        )

    def _as_awq(self) -> Format:
        """A symmetric layer stores its zero points too, each the middle of the range."""
        return integers(formats.AWQ, self.bits, self.group_size, symmetric=False)


class _Gptq(_Integers, frozen=True, kw_only=True):
    VALUES: ClassVar = _Integers.VALUES | {"method": ("gptq",), "awq_gemm_checkpoint": ("false",)}

    is_marlin_format: bool = False

    def _packed(self) -> Format:
        packing = self._packing("gptq")
        if self.is_marlin_format or "marlin" in (packing, self.quant_method.lower()):
            return integers(formats.MARLIN, self.bits, self.group_size, symmetric=True)
        if packing in ("gptq", "gptq_v2"):
            return self._as_gptq()
        return foreign(f"GPTQ with checkpoint_format {packing}", is_unknown=packing != "bitblas")


class _Awq(_Integers, frozen=True, kw_only=True):
    RECORDS = _Integers.RECORDS - {"backend"} | {"zero_point"}
    VALUES: ClassVar = _Integers.VALUES | {"method": ("awq",), "backend": _AWQ_BACKENDS}

    version: str = ""

    def _packed(self) -> Format:
        packing = self._packing("gemm", self.version)
        if packing == "gemm":
            return self._as_awq()
        return foreign(f"AWQ of version {packing}", is_unknown=not packing.startswith("gemv"))


class _AutoRound(_Integers, frozen=True, kw_only=True):
    packing_format: str = "auto"
    block_name_to_quantize: str | tuple[str, ...] = "layers"
    extra_config: dict[str, dict[str, Any]] = {}

    @property
    def weights(self) -> Format:
        return UNQUANTISED if self.bits >= 16 else super().weights

    def _packed(self) -> Format:
        packing = self._packing(
            "", _AUTO_ROUND_PACKINGS.get(self.packing_format, self.packing_format)
        )
        if packing in ("gptq", "gptq_v2"):
            return self._as_gptq()
        return self._as_awq() if packing == "gemm" else foreign(f"auto-round packed as {packing}")


_Declared = TypeVar("_Declared", bound=_Integers)


def gptq_scheme(settings: Json, source: str) -> Scheme:
    return _scheme(parse(settings, _Gptq, source), settings, source)


def awq_scheme(settings: Json, source: str) -> Scheme:
    return _scheme(parse(settings, _Awq, source), settings, source)


def auto_round_scheme(settings: Json, source: str) -> Scheme:
    # The packings of floats give the other keys other types.
    if (packing := str(settings.get("packing_format", "auto"))) not in _AUTO_ROUND_PACKINGS:
        return Scheme(base=foreign(f"auto-round with packing_format {packing}", is_unknown=True))
    declared = parse(settings, _AutoRound, source)
    scheme = _scheme(declared, settings, source)
    # A mixture of experts has tens of thousands of overrides, in a few kinds.
    kinds: dict[str, list[str]] = {}
    for name, changes in declared.extra_config.items():
        kinds.setdefault(repr(changes), []).append(name)
    by_name: list[Rule] = []
    by_pattern: list[Rule] = []
    doubts = list(scheme.doubts)
    for names in kinds.values():
        changes = declared.extra_config[names[0]]
        changed = _changed(declared, settings, changes, source)
        doubts += doubts_in(changed, changes, ("extra_config", names[0]))
        plain = frozenset(name for name in names if not has_wildcard(name))
        patterns = (Pattern(f".*?(?:{name})", source) for name in names if name not in plain)
        by_name.append((Modules(runs=plain), changed.weights))
        by_pattern.append((Modules(patterns=tuple(patterns)), changed.weights))

    blocks = declared.block_name_to_quantize or "layers"
    quantised = listed(re.split(r"\s*,\s*", blocks) if isinstance(blocks, str) else blocks, source)
    rest = () if scheme.only_by_rule else ((quantised, scheme.base),)
    second = "the zero points are stored as in GPTQ's checkpoint_format gptq_v2"
    return Scheme(
        base=scheme.base,
        rules=(*by_name, *by_pattern, *scheme.rules, *rest),
        only_by_rule=True,
        quantises_head=True,
        notes=(second,) if _AUTO_ROUND_PACKINGS[packing] == "gptq_v2" else (),
        doubts=tuple(doubts),
    )


def gptq_format(settings: Json) -> str:
    """How a GPTQ layout stores its zero points: less one (`gptq`), or as they are (`gptq_v2`)."""
    stated = {str(settings.get(key)).lower() for key in ("checkpoint_format", "format")}
    stated.add(_AUTO_ROUND_PACKINGS.get(str(settings.get("packing_format")), ""))
    return "gptq_v2" if "gptq_v2" in stated else "gptq"


def _scheme(declared: _Integers, settings: Json, source: str) -> Scheme:
    base, rules = declared.weights, [declared.skipped(source)]
    doubts = list(doubts_in(declared, settings))
    for key, changes in declared.dynamic.items():
        modules = Modules(patterns=(Pattern(key.removeprefix("-:").removeprefix("+:"), source),))
        changed = _changed(declared, settings, changes or {}, source)
        rules.append((modules, UNQUANTISED if key.startswith("-:") else changed.weights))
        doubts += doubts_in(changed, changes or {}, ("dynamic", key))
    chosen = [
        name
        for step in declared.modules_in_block_to_quantize
        for name in ((step,) if isinstance(step, str) else step)
    ]
    if chosen:
        rules.append((listed([*chosen, *["lm_head"] * declared.lm_head], source), base))
    return Scheme(
        base=base,
        rules=tuple(rules),
        only_by_rule=bool(chosen),
        quantises_head=declared.lm_head,
        notes=(WEIGHT_ONLY,) if declared.activation else (),
        doubts=tuple(doubts),
    )


def _changed(declared: _Declared, settings: Json, changes: Json, source: str) -> _Declared:
    """The settings of the layers that an override names."""
    merged = {**settings, "dynamic": None, "extra_config": None, **without_nulls(changes)}
    return parse(merged, type(declared), source)

"""The scheme of a compressed-tensors checkpoint, as llm-compressor writes it."""

from collections.abc import Iterator, Sequence
from typing import Annotated, ClassVar

from msgspec import Meta

from kbuild.llm import formats
from kbuild.llm.formats import PER_CHANNEL, SCALE_TYPES, UNQUANTISED, Format, foreign
from kbuild.llm.formats.doubts import Accounted, Doubt, doubt, doubts_in, spelled
from kbuild.llm.formats.scheme import WEIGHT_ONLY, Modules, Pattern, Scheme
from kbuild.llm.formats.settings import Bits, Json, Size, parse, words

_EVERY_LINEAR = "Linear"
_MIXED = "mixed-precision"  # each group has a packing of its own
_INTEGERS, _NVFP4, _MXFP4 = "pack-quantized", "nvfp4-pack-quantized", "mxfp4-pack-quantized"
_UNPACKED = ("float-quantized", "naive-quantized")
_PACKINGS = ("", "dense", "int-quantized", _MIXED, _INTEGERS, _NVFP4, _MXFP4, *_UNPACKED)
# What calibration leaves beside weights that were saved as floats.
_CALIBRATION = words("weight_g_idx weight_global_scale weight_scale weight_zero_point")

_BlockText = Annotated[str, Meta(pattern=r"^[1-9][0-9]{0,8}x[1-9][0-9]{0,8}$")]


class _Numbers(Accounted, frozen=True):
    # A header gives the type of the zero points.
    RECORDS = words("observer observer_kwargs zp_dtype")
    VALUES: ClassVar[dict[str, tuple[str, ...]]] = {
        "actorder": ("true", "false", "group", "dynamic", "weight", "static"),
        "dynamic": ("true", "false", "local"),
    }

    type: str = "int"
    num_bits: Bits = 8
    symmetric: bool = True
    strategy: str | None = None
    group_size: int | None = None
    block_structure: tuple[Size, Size] | _BlockText | None = None
    actorder: str | bool | None = None
    scale_dtype: str | None = None


class _Weights(_Numbers, frozen=True):
    VALUES: ClassVar = _Numbers.VALUES | {
        "dynamic": ("false",),
        "strategy": ("tensor", "channel", "group", "tensor_group", "block"),
    }

    @property
    def block(self) -> tuple[int, int] | None:
        if isinstance(self.block_structure, str):
            rows, columns = self.block_structure.split("x")
            return int(rows), int(columns)
        return self.block_structure

    def has_scales(self, *types: str) -> bool:
        return self.scale_dtype is None or spelled(self.scale_dtype) in types


class CacheScheme(_Numbers, frozen=True):
    type: str = "float"

    @property
    def dtype(self) -> str:
        """The kernels take one scale for all keys and one for all values, and no zero point."""
        name = f"{'fp' if self.type == 'float' else self.type}{self.num_bits}"
        if self.strategy not in (None, "tensor"):
            name += f" per {self.strategy}"
        return name if self.symmetric else f"asymmetric {name}"


class Group(Accounted, frozen=True):
    targets: tuple[str, ...] | None = None
    weights: _Weights | None = None
    input_activations: _Numbers | None = None
    output_activations: _Numbers | None = None
    format: str | None = None


class _Sparsity(Accounted, frozen=True):
    RECORDS = words("global_sparsity ignore registry_requires_subclass sparsity_structure targets")

    format: str | None = None


class _Application(Accounted, frozen=True):
    RECORDS = words("ignore inverse targets")
    # These are multiplied into the stored weights. The others must be applied at run time.
    VALUES: ClassVar = {"location": ("weight_input", "weight_output")}

    location: str


class _Transform(Accounted, frozen=True):
    RECORDS = words("head_dim precision randomize requires_grad type")

    apply: tuple[_Application, ...] = ()


class _Transforms(Accounted, frozen=True):
    config_groups: dict[str, _Transform] = {}


class _Settings(Accounted, frozen=True):
    RECORDS = words("""
        dequantize global_compression_ratio producer quant_method run_compressed
        use_optimized_inference version
    """)
    VALUES: ClassVar = {
        "quantization_status": words("initialized calibration frozen compressed decompressed")
    }

    config_groups: dict[str, Group] = {}
    format: str = ""
    ignore: tuple[str, ...] = ()
    ignored_layers: tuple[str, ...] = ()
    kv_cache_scheme: CacheScheme | None = None
    sparsity_config: _Sparsity = _Sparsity()
    transform_config: _Transforms = _Transforms()


def compressed_tensors_scheme(settings: Json, source: str) -> Scheme:
    declared = parse(settings, _Settings, source)
    doubts = (*doubts_in(declared, settings), *_unknown_classes(declared))
    ignored = declared.ignore + declared.ignored_layers
    rules = [(_named(ignored), UNQUANTISED), (_matching(ignored, source), UNQUANTISED)]
    if declared.sparsity_config.format not in (None, "dense"):
        sparse = foreign(f"compressed-tensors sparsity {declared.sparsity_config.format}")
        return Scheme(base=sparse, rules=tuple(rules), doubts=doubts)
    if not (declared.config_groups or declared.kv_cache_scheme or declared.format in ("", "dense")):
        untold = f"compressed-tensors {declared.format} with no config_groups"
        return Scheme(base=foreign(untold, is_unknown=True), rules=tuple(rules), doubts=doubts)

    groups = [
        (each, group_format(each, declared.format)) for each in declared.config_groups.values()
    ]
    # Wherever it stands, a target by name wins over a pattern, and that over a class.
    rules += [(_named(group.targets or ()), format) for group, format in groups]
    rules += [(_matching(group.targets or (), source), format) for group, format in groups]
    by_class = [
        format for group, format in groups if _EVERY_LINEAR in (group.targets or (_EVERY_LINEAR,))
    ]
    quantises_inputs = any(group.input_activations for group, _ in groups)
    return Scheme(
        base=next(iter(by_class or [format for _, format in groups]), UNQUANTISED),
        rules=tuple(rules),
        only_by_rule=not by_class,
        quantises_head=True,
        kv_dtype=declared.kv_cache_scheme.dtype if declared.kv_cache_scheme else None,
        notes=(WEIGHT_ONLY,) if quantises_inputs else (),
        doubts=doubts,
        idle_tensors=_CALIBRATION if declared.format == "dense" else frozenset(),
    )


def group_format(group: Group, model_packing: str = "") -> Format:
    weights, inputs = group.weights, group.input_activations
    packing = group.format if group.format and model_packing in _PACKINGS else model_packing
    if weights is None or packing == "dense":
        return UNQUANTISED
    if inputs and inputs.type == "int":
        return foreign(f"compressed-tensors W{weights.num_bits}A{inputs.num_bits} (integer inputs)")
    format, packings = _weights_format(weights)
    if format and packing in ("", _MIXED, *packings):
        return format
    details = {
        "format": packing,
        "strategy": weights.strategy,
        "group_size": weights.group_size,
        "scale_dtype": weights.scale_dtype,
    }
    kind = f"{'' if weights.symmetric else 'asymmetric '}{weights.type}{weights.num_bits}"
    stated = ", ".join(f"{key} {value}" for key, value in details.items() if value)
    return foreign(
        f"compressed-tensors {kind} of {stated}",
        is_unknown=packing not in (*_PACKINGS, "marlin-24"),
    )


def _weights_format(weights: _Weights) -> tuple[Format | None, Sequence[str]]:
    """The format of these numbers, and the packings in which it is stored."""
    grouped = weights.strategy in (None, "group", "tensor_group")
    size = weights.group_size if grouped and weights.group_size is not None else PER_CHANNEL
    # A `tensor_group` has a second scale, for the whole tensor.
    plain_scales = weights.has_scales(*SCALE_TYPES) and weights.strategy != "tensor_group"
    match weights.type, weights.num_bits, weights.block, weights.symmetric:
        case "int", bits, None, symmetric if plain_scales:
            # The other orders, "weight" and "static", leave each row in its own group.
            act_order = spelled(weights.actorder) in ("true", "group", "dynamic")
            format = formats.integers(
                formats.COMPRESSED, bits, size, symmetric=symmetric, act_order=act_order
            )
            return format, (_INTEGERS,)
        case "float", 8, block, True if plain_scales:
            return formats.fp8(block or (1, size)), _UNPACKED
        case "float", 4, None, True if size == 16 and weights.has_scales("float8_e4m3fn"):
            return formats.NVFP4_FORMAT, (_NVFP4,)
        case "float", 4, None, True if size == 32 and weights.has_scales("uint8", "float8_e8m0fnu"):
            return formats.MXFP4_FORMAT, (_MXFP4,)
    return None, ()


def _unknown_classes(declared: _Settings) -> Iterator[Doubt]:
    """Only the model's code tells which modules are of some other class."""
    for name, group in declared.config_groups.items():
        for target in group.targets or ():
            is_class = target[:1].isupper() and target.isidentifier()
            if group.weights and is_class and target not in (_EVERY_LINEAR, "Embedding"):
                yield doubt(("config_groups", name, "targets"), target)


def _named(targets: Sequence[str]) -> Modules:
    return Modules(names=frozenset(targets))


def _matching(targets: Sequence[str], source: str) -> Modules:
    patterns = (Pattern(each[3:], source) for each in targets if each.startswith("re:"))
    return Modules(patterns=tuple(patterns))

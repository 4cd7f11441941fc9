"""How an operator means to run a model: the options that go with `--model` and `admit`."""

import os
from collections.abc import Iterable
from typing import TypedDict, TypeVar, cast

from msgspec import Struct

from kbuild.errors import InvalidUsage
from kbuild.llm.admission.report import Report
from kbuild.llm.checkpoints.model import Model
from kbuild.llm.formats import element_type
from kbuild.llm.formats.weights import MAX_EXTENT
from kbuild.locations import StrPath
from kbuild.spelling import Names, several, split_names

PARTS = ("attention", "linear", "experts")
MAX_TENSOR_PARALLEL = 1024

_Model = TypeVar("_Model", bound=StrPath | Report)


class DeploymentOptions(TypedDict, total=False):
    """As the user gives them."""

    tp: int
    dtype: str | None
    max_len: int | None
    kv_dtype: str | None
    only: Names
    ignore_keys: Names


class Deployment(Struct, frozen=True):
    tp: int = 1
    kv_dtype: str | None = None  # None: the model's own
    parts: tuple[str, ...] = PARTS
    ignored_keys: tuple[str, ...] = ()  # of the model's settings, which the user knows are harmless
    dtype: str | None = None  # of the activations. None: the model's own
    max_len: int | None = None  # in tokens. None: the model's whole context

    def kv_dtype_of(self, model: Model) -> str:
        return self.kv_dtype or model.kv_dtype or model.activation


def parse_deployment(options: DeploymentOptions) -> Deployment:
    tp = options.get("tp", 1)
    if not isinstance(tp, int) or not 1 <= tp <= MAX_TENSOR_PARALLEL:
        raise InvalidUsage(
            f"the tensor-parallel size is from 1 to {MAX_TENSOR_PARALLEL}, not {tp!r}"
        )
    max_len = options.get("max_len")
    if max_len is not None and not (type(max_len) is int and 1 <= max_len <= MAX_EXTENT):
        raise InvalidUsage(f"--max-len is from 1 to {MAX_EXTENT} tokens, not {max_len!r}")
    return Deployment(
        tp=tp,
        dtype=_dtype(options.get("dtype")),
        max_len=max_len,
        kv_dtype=_kv_dtype(options.get("kv_dtype")),
        parts=_parts(options.get("only", ())),
        ignored_keys=tuple(sorted(set(several(options.get("ignore_keys", ()))))),
    )


def named_models(given: _Model | Iterable[_Model], options: DeploymentOptions) -> list[_Model]:
    """One model or several, as a list. The options say nothing without one."""
    models = [given] if isinstance(given, str | os.PathLike | Report) else list(given)
    asked = dict(options, tp=options.get("tp", 1) != 1, max_len=options.get("max_len") is not None)
    if not models and any(asked.get(name) for name in DeploymentOptions.__annotations__):
        raise InvalidUsage(
            "--dtype, --max-len, --tp, --kv-dtype, --only and --ignore-key ask about a model; "
            "name one with --model"
        )
    return cast("list[_Model]", models)


def _dtype(spelling: str | None) -> str | None:
    if spelling is None or str(spelling).strip().lower() == "auto":
        return None
    if (dtype := element_type(spelling)) in ("f16", "bf16", "f32"):
        return dtype
    raise InvalidUsage(f"{spelling!r} is no type for activations; use auto, f16 or bf16")


def _kv_dtype(spelling: str | None) -> str | None:
    if spelling is None or str(spelling).strip().lower() == "auto":
        return None
    if dtype := element_type(spelling):
        return dtype
    raise InvalidUsage(f"{spelling!r} is no KV cache type; use auto, f16, bf16 or fp8")


def _parts(lists: Names) -> tuple[str, ...]:
    asked = {word.lower() for word in split_names(lists)}
    if unknown := sorted(asked.difference(PARTS)):
        raise InvalidUsage(f"{unknown[0]!r} is no part of a model; use {', '.join(PARTS)}")
    return tuple(part for part in PARTS if part in asked) or PARTS

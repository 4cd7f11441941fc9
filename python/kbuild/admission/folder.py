"""Reads what a model's folder says about it. This is admission's only I/O."""

import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct

from kbuild.admission.safetensors import Tensors, read_headers
from kbuild.admission.settings import Json, parse, without_nulls
from kbuild.errors import MissingCapability, UnreadableInput

MAX_JSON_BYTES = 64 * 2**20
MAX_SHARDS = 4096

_CONFIG = "config.json"
_SINGLE = "model.safetensors"
_INDEX = "model.safetensors.index.json"
_SIDE_FILES = {
    "quantize_config.json": "gptq",
    "quant_config.json": "awq",
    "hf_quant_config.json": "modelopt",
}
_GGUF_MAGIC = b"GGUF"
_LFS_POINTER = b"version https://git-lfs"


class Checkpoint(Struct, frozen=True, kw_only=True):
    path: str  # as the user gave it
    source: str  # the config file
    config: Json
    quantization: Json = {}
    quantization_source: str
    modules: Mapping[str, Tensors] = {}
    notes: tuple[str, ...] = ()


class _Holder(Struct, frozen=True):
    """An object that may hold quantisation settings under one of these keys."""

    quantization_config: dict[str, Any] = {}
    compression_config: dict[str, Any] = {}
    quantization: dict[str, Any] = {}
    text_config: dict[str, Any] = {}


class _Index(Struct, frozen=True):
    weight_map: dict[str, str]


def read_checkpoint(path: Path, ignored_keys: Collection[str]) -> Checkpoint:
    """Read a folder or its config.json. A config under any other name stands alone."""
    try:
        return _read(path, ignored_keys)
    except OSError as error:
        raise UnreadableInput(str(error.filename or path), error.strerror or str(error)) from error


def _read(path: Path, ignored_keys: Collection[str]) -> Checkpoint:
    # Links stay unresolved: in the hub's cache they lead to a folder of blobs.
    file = _config_in(path) if path.is_dir() else path
    config = _read_json(file)
    quantization, source, shards = _embedded_settings(config, file), file, []
    if file.name == _CONFIG:
        quantization, source = _with_side_file(quantization, file)
        shards = _shards(file.parent)
    pointers = [shard for shard in shards if _head(shard, len(_LFS_POINTER)) == _LFS_POINTER]
    return Checkpoint(
        path=str(path),
        source=str(file),
        config=config,
        quantization={key: value for key, value in quantization.items() if key not in ignored_keys},
        quantization_source=str(source),
        modules=read_headers(shard for shard in shards if shard not in pointers),
        notes=(f"{pointers[0].name} is a Git LFS pointer, with no header",) if pointers else (),
    )


def _config_in(folder: Path) -> Path:
    if gguf := _only_gguf(folder):
        raise _gguf_refusal(gguf)
    config = folder / _CONFIG
    if not _is_listed(config):
        snapshot = min(folder.glob(f"snapshots/*/{_CONFIG}"), default=None)
        hint = f"; name a snapshot, such as {snapshot.parent}" if snapshot else ""
        raise UnreadableInput(str(folder), f"it holds no {_CONFIG}{hint}")
    return config


def _only_gguf(folder: Path) -> Path | None:
    if any(folder.glob("*.safetensors")) or any(folder.glob("*.bin")):
        return None
    return min(folder.glob("*.gguf"), default=None)


def _gguf_refusal(file: Path) -> MissingCapability:
    return MissingCapability(
        "the model",
        "GGUF",
        file.name,
        "no kernel reads GGUF's block formats",
        "cannot be built; use the model's safetensors checkpoint",
    )


def _embedded_settings(config: Json, file: Path) -> Json:
    outer = parse(config, _Holder, str(file))
    inner = parse(outer.text_config, _Holder, str(file))
    return (
        outer.quantization_config
        or inner.quantization_config
        or outer.compression_config
        or outer.quantization
    )


def _with_side_file(embedded: Json, config: Path) -> tuple[Json, Path]:
    """A quantiser's own file fills in what config.json leaves out."""
    for name, method in _SIDE_FILES.items():
        file = config.with_name(name)
        if _is_listed(file):
            side = _read_json(file)
            settings = parse(side, _Holder, str(file)).quantization or side
            merged = {"quant_method": _method(settings, method), **without_nulls(settings)}
            return {**merged, **without_nulls(embedded)}, config if embedded else file
    return embedded, config


def _method(settings: Json, usual: str) -> str:
    """Old files name no method, and are sometimes saved under the other quantiser's name."""
    if "w_bit" in settings or "zero_point" in settings:
        return "awq"
    return "gptq" if "desc_act" in settings or "sym" in settings else usual


def _shards(folder: Path) -> list[Path]:
    """Those that transformers would load, as far as they have been downloaded."""
    if _is_listed(folder / _SINGLE):
        return [folder / _SINGLE]
    shards = sorted(folder.glob("*.safetensors"))
    if shards and _is_listed(index := folder / _INDEX):
        indexed = set(parse(_read_json(index), _Index, str(index)).weight_map.values())
        shards = [shard for shard in shards if shard.name in indexed] or shards
    if len(shards) > MAX_SHARDS:
        raise UnreadableInput(str(folder), f"it holds more than {MAX_SHARDS} safetensors files")
    # macOS leaves a `._name` beside each file that it archives.
    return [shard for shard in shards if not shard.name.startswith(".")]


def _read_json(file: Path) -> Json:
    if _head(file, len(_GGUF_MAGIC)) == _GGUF_MAGIC:
        raise _gguf_refusal(file)
    if file.suffix == ".safetensors":
        raise UnreadableInput(str(file), f"name the model's folder or its {_CONFIG}")
    if file.stat().st_size > MAX_JSON_BYTES:
        raise UnreadableInput(str(file), f"it is larger than {MAX_JSON_BYTES // 2**20} MiB")
    try:
        document = json.loads(file.read_bytes())
    except (ValueError, RecursionError) as error:
        raise UnreadableInput(str(file), f"it is not JSON: {error}") from error
    if not isinstance(document, dict):
        raise UnreadableInput(str(file), "it is not a JSON object")
    return document


def _head(file: Path, size: int) -> bytes:
    if not file.is_file():
        raise UnreadableInput(str(file), _why_no_file(file))
    with file.open("rb") as stream:
        return stream.read(size)


def _why_no_file(file: Path) -> str:
    if file.exists():
        return "it is not a regular file"
    if file.is_symlink():
        return f"it links to {file.readlink()}, which is missing; copy a hub snapshot with `cp -L`"
    return "no such file or folder (a model on the hub must be downloaded first)"


def _is_listed(file: Path) -> bool:
    """A broken link counts, so that it is reported and not taken for an absent file."""
    return file.is_symlink() or file.exists()

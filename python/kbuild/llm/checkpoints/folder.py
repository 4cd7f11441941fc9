"""Reads what a model's folder says about it. This is admission's only I/O."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct

from kbuild.errors import MissingCapability, UnreadableInput
from kbuild.llm.checkpoints.safetensors import Tensors, read_headers
from kbuild.llm.formats.settings import SETTINGS_KEYS, TEXT_KEYS, Json, parse, without_nulls

MAX_JSON_BYTES = 64 * 2**20
MAX_SHARDS = 4096

_CONFIG = "config.json"
_SINGLE = "model.safetensors"
_INDEX = "model.safetensors.index.json"
_SIDE_FILES = {
    "quantize_config.json": "gptq",
    "quant_config.json": "awq",
    "hf_quant_config.json": "modelopt",
    "quantization_config.json": None,
}
_OLDER_KEYS = {"w_bit": "bits", "q_group_size": "group_size"}
_NUMBERED_SHARD = re.compile(r"-of-(\d{1,9})\.safetensors$")
_GGUF_MAGIC = b"GGUF"
_LFS_POINTER = b"version https://git-lfs"


class Checkpoint(Struct, frozen=True, kw_only=True):
    path: str  # as the user gave it
    source: str  # the config file
    config: Json
    quantization: Json = {}
    origins: Mapping[str, str] = {}  # the file of each key in `quantization`
    files: tuple[str, ...] = ()  # the safetensors files that are downloaded
    indexed: frozenset[str] = frozenset()  # the tensors that an index lists
    modules: Mapping[str, Tensors] = {}
    # The modules with a tensor in a file that is not downloaded. None: any may have one.
    unfinished: frozenset[str] | None = None
    notes: tuple[str, ...] = ()

    @property
    def quantization_source(self) -> str:
        return " or ".join(dict.fromkeys(self.origins.values())) or self.source


class _Holder(Struct, frozen=True):
    """An object that may hold quantisation settings under one of these keys."""

    quantization_config: dict[str, Any] = {}
    compression_config: dict[str, Any] = {}
    quantization: dict[str, Any] = {}
    text_config: dict[str, Any] = {}
    llm_config: dict[str, Any] = {}
    language_config: dict[str, Any] = {}


class _Index(Struct, frozen=True):
    weight_map: dict[str, str]


def read_checkpoint(path: Path) -> Checkpoint:
    """Read a folder or its config.json. A config under any other name stands alone."""
    try:
        return _read(path)
    except OSError as error:
        raise UnreadableInput(str(error.filename or path), error.strerror or str(error)) from error


def _read(path: Path) -> Checkpoint:
    # Links stay unresolved: in the hub's cache they lead to a folder of blobs.
    file = _config_in(path) if path.is_dir() else path
    config = _read_json(file)
    declarations = [(file, each) for each in _embedded_settings(config, file)]
    shards: list[Path] = []
    index: Mapping[str, str] = {}
    if file.name == _CONFIG:
        declarations += _side_settings(file.parent)
        shards, index = _shards(file.parent)
    quantization, origins = _merged(declarations)
    pointers = [shard for shard in shards if _head(shard, len(_LFS_POINTER)) == _LFS_POINTER]
    present = [shard for shard in shards if shard not in pointers]
    return Checkpoint(
        path=str(path),
        source=str(file),
        config=config,
        quantization=quantization,
        origins=origins,
        files=tuple(map(str, present)),
        indexed=frozenset(index),
        modules=read_headers(present),
        unfinished=None if pointers and not index else _unfinished(present, index),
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


def _embedded_settings(config: Json, file: Path) -> Iterator[Json]:
    outer = parse(config, _Holder, str(file))
    inner = [parse(getattr(outer, key), _Holder, str(file)) for key in TEXT_KEYS]
    for key in SETTINGS_KEYS:
        for holder in (outer, *inner):
            yield _flattened(getattr(holder, key), file)


def _side_settings(folder: Path) -> Iterator[tuple[Path, Json]]:
    for name, method in _SIDE_FILES.items():
        if _is_listed(file := folder / name):
            settings = _flattened(_read_json(file), file)
            yield file, {"quant_method": _method(settings, method), **settings}


def _flattened(settings: Json, file: Path) -> Json:
    """ModelOpt keeps most of its settings one level down."""
    inner = parse(settings, _Holder, str(file)).quantization
    return without_nulls({**settings, "quantization": None, **inner})


def _method(settings: Json, usual: str | None) -> object:
    """Old files name no method, and are sometimes saved under the other quantiser's name."""
    if "method" in settings:
        return settings["method"]
    if "w_bit" in settings or "zero_point" in settings:
        return "awq"
    return "gptq" if "desc_act" in settings or "sym" in settings else usual


def _merged(declarations: Sequence[tuple[Path, Json]]) -> tuple[Json, Mapping[str, str]]:
    """The settings, and the file of each. A later declaration only fills the gaps."""
    merged: dict[str, Any] = {}
    origins: dict[str, str] = {}
    for file, settings in declarations:
        for spelling, value in without_nulls(settings).items():
            key = _OLDER_KEYS.get(spelling, spelling)
            merged.setdefault(key, value)
            origins.setdefault(key, str(file))
    return merged, origins


def _shards(folder: Path) -> tuple[list[Path], Mapping[str, str]]:
    """Those that transformers would load, as far as they are downloaded, and their index."""
    if _is_listed(folder / _SINGLE):
        return [folder / _SINGLE], {}
    shards, index = sorted(folder.glob("*.safetensors")), {}
    if shards and _is_listed(file := folder / _INDEX):
        files = parse(_read_json(file), _Index, str(file)).weight_map
        names = set(files.values())
        if indexed := [shard for shard in shards if shard.name in names]:
            shards, index = indexed, files
    if len(shards) > MAX_SHARDS:
        raise UnreadableInput(str(folder), f"it holds more than {MAX_SHARDS} safetensors files")
    # macOS leaves a `._name` beside each file that it archives.
    return [shard for shard in shards if not shard.name.startswith(".")], index


def _unfinished(present: Sequence[Path], index: Mapping[str, str]) -> frozenset[str] | None:
    names = {shard.name for shard in present}
    counts = (int(found[1]) for name in names if (found := _NUMBERED_SHARD.search(name)))
    if not index and len(names) < max(counts, default=1):
        return None
    return frozenset(
        tensor.rpartition(".")[0] for tensor, file in index.items() if file not in names
    )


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

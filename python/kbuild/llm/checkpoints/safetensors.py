"""The headers of safetensors files. The weights that follow them are never read."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import msgspec

from kbuild.errors import UnreadableInput

MAX_HEADER_BYTES = 100_000_000  # the format's own limit for one file; here, for a whole model

FLOATS = ("F16", "BF16", "F32", "F64")

_LENGTH_BYTES = 8


class TensorHeader(msgspec.Struct, frozen=True, gc=False):
    dtype: str
    shape: tuple[int, ...]


Tensors = Mapping[str, TensorHeader]  # of one module, by the last part of their names

_HEADER = msgspec.json.Decoder(dict[str, msgspec.Raw])
_TENSOR = msgspec.json.Decoder(TensorHeader)


def read_headers(files: Iterable[Path]) -> dict[str, dict[str, TensorHeader]]:
    """Each module's tensors. One module's may lie in several files."""
    modules: dict[str, dict[str, TensorHeader]] = {}
    allowance = MAX_HEADER_BYTES
    for file in files:
        header = _header_bytes(file, allowance)
        allowance -= len(header)
        try:
            for name, entry in _HEADER.decode(header).items():
                if name != "__metadata__":
                    module, _, leaf = name.rpartition(".")
                    modules.setdefault(module, {})[leaf] = _TENSOR.decode(entry)
        except (ValueError, RecursionError) as error:
            raise UnreadableInput(str(file), f"its header is damaged: {error}") from error
    return modules


def _header_bytes(file: Path, allowance: int) -> bytes:
    with file.open("rb") as stream:
        length = int.from_bytes(stream.read(_LENGTH_BYTES), "little")
        if length > allowance:
            raise UnreadableInput(
                str(file),
                f"it is no safetensors file, or the model's headers pass {MAX_HEADER_BYTES} bytes",
            )
        header = stream.read(length)
    if not header or len(header) < length:
        raise UnreadableInput(str(file), "it ends inside its header; download it again")
    return header

"""The tensors in a checkpoint's safetensors files, each read when it is asked for."""

import json
from functools import cached_property
from pathlib import Path

import ml_dtypes
import numpy as np
from safetensors import SafetensorError, safe_open

from kbuild.errors import UnreadableInput
from kbuild.llm.checkpoints.folder import Checkpoint
from kbuild.llm.packing.arrays import Array

# The library gives these only to torch, since NumPy itself has no such types.
_FP8 = {
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E5M2": ml_dtypes.float8_e5m2,
    "F8_E8M0": ml_dtypes.float8_e8m0fnu,
}
_LENGTH_BYTES = 8


class TensorFile:
    def __init__(self, path: str) -> None:
        self.path = Path(path)
        try:
            # Pages of a mapping would stay in the process, layer after layer.
            self._file = safe_open(path, "numpy", backend="pread")
        except (SafetensorError, OSError) as error:
            raise UnreadableInput(path, f"{error}; download it again") from error
        self.names: list[str] = self._file.keys()  # type: ignore[no-untyped-call]

    def read(self, name: str) -> Array:
        tensor = self._file.get_slice(name)  # type: ignore[no-untyped-call]
        if dtype := _FP8.get(tensor.get_dtype()):
            start, stop = self._extents[name]
            codes = np.fromfile(self.path, np.uint8, stop - start, offset=start)
            return np.reshape(codes.view(dtype), tensor.get_shape())
        return np.asarray(self._file.get_tensor(name))  # type: ignore[no-untyped-call]

    @cached_property
    def _extents(self) -> dict[str, list[int]]:
        with self.path.open("rb") as stream:
            header = json.loads(stream.read(int.from_bytes(stream.read(_LENGTH_BYTES), "little")))
            start = stream.tell()
        return {name: [start + end for end in header[name]["data_offsets"]] for name in self.names}


def open_files(checkpoint: Checkpoint) -> dict[str, TensorFile]:
    """The file of each tensor. One that is cut short is refused here."""
    files: dict[str, TensorFile] = {}
    for file in map(TensorFile, checkpoint.files):
        if not checkpoint.indexed and (twice := min(files.keys() & file.names, default=None)):
            both = f"{files[twice].path.name} and {file.path.name} both hold {twice}"
            raise UnreadableInput(checkpoint.path, f"{both}; keep one model's files in the folder")
        files |= dict.fromkeys(file.names, file)
    return files

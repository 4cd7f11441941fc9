"""The digest of a library as it is loaded."""

import hashlib

from kbuild.binary.library import Buffer
from kbuild.binary.segments import PT_NOTE, read_host_file

_ELF_HEADER_BYTES = 64


def loaded_digest(data: Buffer) -> str:
    """Stripping and a new build ID leave it alone. `data` is a sound library's."""
    file = read_host_file(memoryview(data))
    loaded = file.data[: max((load.offset + load.size for load in file.loads), default=len(data))]
    whole, at = hashlib.sha256(), _ELF_HEADER_BYTES
    for start, size in sorted((s.offset, s.size) for s in file.segments if s.type == PT_NOTE):
        whole.update(loaded[at:start])
        at = max(at, start + size)
    whole.update(loaded[at:])
    return whole.hexdigest()

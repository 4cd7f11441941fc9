"""Links a unit from the very bytes that were hashed, by way of a file that nobody can change."""

import _ctypes
import ctypes
import fcntl
import os
from contextlib import ExitStack

from kbuild.errors import ArtifactMismatch, FragmentMismatch, LoadFailed, MissingExport

# From Linux's headers. A Python that was built on an old system, as conda's are, lacks the names.
_CLOSE_ON_EXEC_AND_SEALABLE = 0x3
_F_ADD_SEALS, _ALL_SEALS = 1033, 0xF
_LONGEST_LABEL = 249

SYMBOL_VERSIONS = ("GLIBC_2.27",)  # for memfd_create


class _Descriptor(ctypes.Structure):
    """KbuildDescriptor, of kbuild/descriptor.h."""

    _fields_ = (
        ("struct_size", ctypes.c_uint32),
        ("abi_version", ctypes.c_uint32),
        ("operator_name", ctypes.c_char_p),
        ("take_error", ctypes.CFUNCTYPE(ctypes.c_char_p)),
    )


class SealedUnit:
    """It stays linked unless `unlink` is called: a captured graph may outlive every object."""

    def __init__(self, name: str, library: bytes, operator: str, abi_version: int) -> None:
        with ExitStack() as undo:
            try:
                self._library = _link(f"lib{name}.so", library, undo)
            except OSError as error:
                raise LoadFailed(f"lib{name}.so", str(error)) from error
            self.handle: int = self._library._handle
            self._descriptor = self._checked_descriptor(name, operator, abi_version)
            self.descriptor_address = ctypes.addressof(self._descriptor)
            self.unlink = undo.pop_all().close

    def symbol(self, name: str) -> int:
        """Its address in the unit or in what that links, and else 0."""
        try:
            return ctypes.cast(self._library[name], ctypes.c_void_p).value or 0
        except AttributeError:
            return 0

    def take_error(self) -> str | None:
        error: bytes | None = self._descriptor.take_error()
        return None if error is None else error.decode(errors="replace")

    def _checked_descriptor(self, name: str, operator: str, abi_version: int) -> _Descriptor:
        """The running unit must agree with the note that was read from its bytes."""
        entry = f"kbuild_{name}_descriptor"
        if not (describe := self.symbol(entry)):
            raise MissingExport(name, entry)
        address = ctypes.CFUNCTYPE(ctypes.c_void_p)(describe)()
        found = _Descriptor.from_address(address) if address else _Descriptor()
        whole = found.struct_size >= ctypes.sizeof(_Descriptor)
        if not (whole and found.operator_name and found.take_error) or (
            found.abi_version != abi_version
        ):
            reason = "its descriptor is not of its manifest's ABI version"
            raise ArtifactMismatch(f"lib{name}.so", reason)
        if found.operator_name != operator.encode():
            raise FragmentMismatch(name, found.operator_name.decode(errors="replace"))
        return found


def is_linked(name: str) -> bool:
    """Whether this process has a library of this SONAME or path."""
    try:
        _ctypes.dlclose(ctypes.CDLL(name, os.RTLD_NOLOAD)._handle)
    except OSError:
        return False
    return True


def _link(label: str, library: bytes, undo: ExitStack) -> ctypes.CDLL:
    create = ctypes.CDLL(None, use_errno=True).memfd_create
    if (file := create(label.encode()[:_LONGEST_LABEL], _CLOSE_ON_EXEC_AND_SEALABLE)) < 0:
        raise OSError(f"memfd_create failed: {os.strerror(ctypes.get_errno())}")
    undo.callback(os.close, file)
    with open(file, "wb", closefd=False) as stream:
        stream.write(library)
    fcntl.fcntl(file, _F_ADD_SEALS, _ALL_SEALS)
    # glibc knows a library by its path. If one was linked under this number and its file then
    # closed, dlopen would hand that library back in place of ours.
    while is_linked(path := f"/proc/self/fd/{file}"):
        file = os.dup(file)
        undo.callback(os.close, file)
    linked = ctypes.CDLL(path, os.RTLD_NOW | os.RTLD_LOCAL)
    undo.callback(_ctypes.dlclose, linked._handle)
    return linked

"""The state of the threads that run together: registers, and the memories that they address."""

import math

import numpy as np

from tests.emulator.ptx.faults import Misaligned, OutOfBounds
from tests.emulator.ptx.parser import round_up

WARP = 32
EVERY_LANE = slice(None)
# Where shared and local memory appear among generic addresses: above any address of the host.
WINDOWS = {"global": 0, "shared": 1 << 56, "local": 2 << 56}


class Threads:
    """Some whole blocks of a launch. A register is an array with an element for each thread.

    A register's array is replaced, never changed, so that copying one costs nothing.
    """

    def __init__(self, launch, blocks, memory, sizes, late_copies):
        self.per_block = math.prod(launch.block)
        self.count = self.per_block * len(blocks)
        self.parameters = dict(zip(launch.kernel.parameters, launch.raw_arguments, strict=True))
        self.global_writes = 0
        self.unreleased = set()  # the addresses of words that a plain store made other than 0
        self.copies = LateCopies(self.count) if late_copies else None
        self._memory = memory
        self.select(None)

        block_of, thread_of = np.divmod(np.arange(self.count), self.per_block)
        self._thread_of, self._block_of = thread_of, np.asarray(blocks)[block_of]
        self.registers = {"%laneid": (thread_of % WARP).astype(np.uint32)}
        self._number_axes("tid", self._thread_of, launch.block)
        self._number_axes("ctaid", self._block_of, launch.grid)

        self._private = {
            "shared": _private_memory(sizes["shared"] + launch.dynamic_shared, block_of),
            "local": _private_memory(sizes["local"], np.arange(self.count)),
        }

    def _number_axes(self, name, flat_index, extents):
        indices = np.unravel_index(flat_index, extents, order="F")
        for axis, index, extent in zip("xyz", indices, extents, strict=True):
            self.registers[f"%{name}.{axis}"] = index.astype(np.uint32)
            self.registers[f"%n{name}.{axis}"] = np.full(self.count, extent, np.uint32)

    def select(self, mask):
        """Choose the threads that instructions act on: a mask, or None for all."""
        self.mask = mask
        self.lanes = EVERY_LANE if mask is None else mask.nonzero()[0]

    def locate(self, space, addresses, size, lanes=None):
        """Check an access of `size` bytes by each selected thread. Returns bytes and offsets."""
        lanes = self.lanes if lanes is None else lanes
        addresses = addresses[lanes]
        if space is None:
            space = next(name for name in reversed(WINDOWS) if addresses[0] >= WINDOWS[name])
            addresses = addresses - WINDOWS[space]
        if np.bitwise_or.reduce(addresses) & (size - 1):
            self._refuse(Misaligned, space, size, addresses, lanes, addresses % size != 0)
        if space == "global":
            memory = self._memory
            offsets = (addresses - memory.base).view(np.int64)
            # Allocations start aligned, so an aligned access whose last byte is valid is valid.
            inside = memory.valid.take(offsets + (size - 1), mode="clip")
            data = memory.data
        else:
            data, starts, limit = self._private[space]
            inside = addresses <= limit - size
            offsets = starts[lanes] + addresses.astype(np.int64)
        if not inside.all():
            self._refuse(OutOfBounds, space, size, addresses, lanes, ~inside)
        return data, offsets

    def _refuse(self, fault, space, size, addresses, lanes, guilty):
        first = guilty.argmax()
        thread, block = self._thread_of[lanes][first], self._block_of[lanes][first]
        raise fault(
            f"thread {thread} of block {block} accesses {size} bytes "
            f"of {space} memory at {int(addresses[first]):#x}"
        )


class LateCopies:
    """The cp.async that have been issued and not waited for. Each thread has its own groups."""

    def __init__(self, count):
        self._threads = np.arange(count)
        self._open_group = np.zeros(count, int)
        self._pending = []

    def issue(self, lanes, shared, indices, values):
        groups = self._open_group[lanes].copy()
        self._pending.append((shared, self._threads[lanes], groups, indices, values))

    def commit(self, lanes):
        self._open_group[lanes] += 1

    def wait(self, lanes, spared_groups):
        first_spared = np.zeros_like(self._open_group)
        first_spared[lanes] = self._open_group[lanes] - spared_groups
        pending, self._pending = self._pending, []
        for shared, *columns in pending:
            owners, groups, indices, values = columns
            due = groups < first_spared[owners]
            shared[indices[due]] = values[due]
            if not due.all():
                self._pending.append((shared, *(column[~due] for column in columns)))


def _private_memory(size, owners):
    """Starts with every bit set, so that using what was never written gives NaN."""
    stride = round_up(size, 16)
    return np.full(stride * (owners[-1] + 1), 0xFF, np.uint8), owners * stride, size

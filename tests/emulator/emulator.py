"""The device behind the stand-in runtime: it ignores, records or interprets each launch."""

import ctypes
import enum
import itertools
import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from tests.emulator import stand_in
from tests.emulator.arrays import DeviceArray, layout_at
from tests.emulator.containers import container_of
from tests.emulator.device import Device
from tests.emulator.gpus import SMALL
from tests.emulator.memory import DeviceMemory
from tests.emulator.ptx.parser import Kernel
from tests.emulator.ptx.scheduler import run_grid
from tests.emulator.ptx.schedules import IN_STEP

LAUNCH_FAILURE = 719
NOT_ON_THE_CAPTURED_STREAM = 906
PHANTOM_ADDRESSES = range(1 << 40, 1 << 46, 1 << 36)  # below the host's mappings, and far apart


class Mode(enum.Enum):
    IGNORE = enum.auto()  # a launch is checked and counted, and never reaches Python
    RECORD = enum.auto()  # it is also kept in `launches`
    INTERPRET = enum.auto()  # its PTX is also run


@dataclass(frozen=True)
class Launch:
    kernel: Kernel
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    dynamic_shared: int
    stream: int
    device: int
    raw_arguments: tuple[bytes, ...]

    @property
    def name(self):
        return self.kernel.name

    @property
    def arguments(self):
        """Each as a signed integer; `raw_arguments` has the bytes of a float."""
        return tuple(int.from_bytes(raw, "little", signed=True) for raw in self.raw_arguments)


class Emulator(Device):
    """As on a GPU, a kernel's fault is raised at the next `synchronize`."""

    _instance = None

    @classmethod
    def of_this_process(cls, path):
        cls._instance = cls._instance or cls(path)
        return cls._instance

    def __init__(self, path):
        super().__init__(stand_in.load(path))
        self.memory = DeviceMemory()
        self._state = stand_in.StandIn.in_dll(self.cudart, "stand_in")
        self._graphs = []
        self._captured_stream = None
        self._faults = []
        self._phantom_addresses = itertools.cycle(PHANTOM_ADDRESSES)
        self._hooks = {
            "describe": self._describe,
            "launch": self._receive,
            "allocate": self.memory.allocate,
            "release": self.memory.release,
            "begin_capture": self._begin_capture,
            "end_capture": self._end_capture,
            "replay": self._replay,
        }
        for name, hook in self._hooks.items():
            self._hooks[name] = stand_in.HOOK_TYPES[name](self._keeping_faults(hook))
            setattr(self._state.hooks, name, self._hooks[name])
        self.reset()

    def reset(self):
        self._state.failure.error = self._state.launch_count = 0
        self.launches = []
        self.mode = Mode.INTERPRET
        self.schedule = IN_STEP
        self.imitate(SMALL)
        self.current = 0
        self.cudart.stand_in_forget_limits()
        self.cudart.cudaGetLastError()

    @property
    def mode(self):
        return self._mode

    @mode.setter
    def mode(self, mode):
        self._mode = mode
        null = stand_in.HOOK_TYPES["launch"]()
        self._state.hooks.launch = null if mode is Mode.IGNORE else self._hooks["launch"]

    @property
    def launch_count(self):
        return self._state.launch_count

    def in_new_thread(self, work):
        """Run `work` where CUDA was never used. Gives the GPUs on which it needed a context."""

        def run():
            work()
            assert self.current == 0, "the thread is left on another device"

        self._state.contexts = 0
        with ThreadPoolExecutor(1) as thread:
            thread.submit(run).result()
        assert self._state.retained == 0, "a context is still retained"
        return {gpu for gpu in range(stand_in.MAX_GPUS) if self._state.contexts >> gpu & 1}

    def imitate(self, *gpus):
        """Make these the machine's GPUs; none at all is a machine with no driver."""
        self._state.gpu_count = len(gpus)
        for slot, gpu in zip(self._state.gpus, gpus, strict=False):
            for field, _ in slot._fields_:
                setattr(slot, field, getattr(gpu, field))

    def fail(self, function, error=LAUNCH_FAILURE, *, attribute=0, after=0):
        """Make one call of a runtime function fail. Every launch counts as cudaLaunchKernel."""
        self._state.failure = stand_in.Failure(function.encode(), attribute, after, error)

    def phantom(self, shape, dtype, *, ordinal=0):
        """An array of any size with no memory behind it, for launches that are not interpreted."""
        layout = layout_at(
            next(self._phantom_addresses), tuple(np.atleast_1d(shape).tolist()), dtype
        )
        return DeviceArray(None, layout, dtype, ordinal)

    def forbid(self, array):
        """Make any access to a contiguous array a fault."""
        size = math.prod(array.shape) * array.dtype.itemsize
        self.memory.valid[array.pointer - self.memory.base :][:size] = False

    def synchronize(self):
        self.raise_faults()
        super().synchronize()

    def raise_faults(self):
        faults, self._faults = self._faults, []
        if faults:
            raise faults[0]

    def _keeping_faults(self, hook):
        """An exception cannot pass through the C frames between a hook and its test."""

        def guarded(*arguments):
            try:
                return hook(*arguments) or 0
            except BaseException as fault:
                self._faults.append(fault)
                return 0

        return guarded

    def _describe(self, pointer):
        kernel = pointer.contents
        resources = container_of(kernel.module).resources(kernel.name.decode())
        kernel.registers, kernel.static_shared = resources

    def _receive(self, pointer):
        call = pointer.contents
        registered = call.kernel.contents
        kernel = container_of(registered.module).kernel(registered.name.decode())
        sizes = enumerate(kernel.parameters.values())
        arguments = tuple(ctypes.string_at(call.arguments[index], size) for index, size in sizes)
        shape = tuple(call.grid), tuple(call.block), call.dynamic_shared
        launch = Launch(kernel, *shape, call.stream, call.device, arguments)
        if self._captured_stream is None:
            self._run(launch)
        elif launch.stream == self._captured_stream:
            self._graphs[-1].append(launch)
        else:
            return NOT_ON_THE_CAPTURED_STREAM
        return 0

    def _run(self, launch):
        self.launches.append(launch)
        if self.mode is Mode.INTERPRET:
            run_grid(launch, self.memory, self.schedule)

    def _begin_capture(self, stream):
        self._captured_stream = stream
        self._graphs.append([])

    def _end_capture(self):
        self._captured_stream = None
        return len(self._graphs)

    def _replay(self, graph):
        for launch in self._graphs[graph - 1]:
            self._run(launch)

"""The virtual GPU as a test's device: it ignores, records or interprets each launch."""

import enum
import itertools
import math
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

from kbuild.checker import inside
from kbuild.checker.settings import RunSettings, as_lines
from tests.devices import stand_in
from tests.devices.arrays import DeviceArray, layout_at
from tests.devices.device import Allocation, Device
from tests.devices.gpus import SMALL

LAUNCH_FAILURE = 719
PHANTOM_ADDRESSES = range(1 << 40, 1 << 46, 1 << 36)  # below the host's mappings, and far apart


class Mode(enum.Enum):
    IGNORE = enum.auto()  # a launch is checked and counted, and never reaches Python
    RECORD = enum.auto()  # it is also kept in `launches`
    INTERPRET = enum.auto()  # its PTX is also run


class Found(Exception):
    def __init__(self, findings):
        super().__init__("\n".join(map(str, findings)))
        self.findings = findings
        self.kinds = {finding.kind for finding in findings}


@dataclass(frozen=True)
class Launch:
    name: str
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    dynamic_shared: int
    stream: int
    device: int
    raw_arguments: tuple[bytes, ...]

    @property
    def arguments(self):
        """Each as a signed integer; `raw_arguments` has the bytes of a float."""
        return tuple(int.from_bytes(raw, "little", signed=True) for raw in self.raw_arguments)


class VirtualDevice(Device):
    """Findings are raised, as `Found`, at the next `synchronize`. Reading an array is one."""

    def __init__(self, folder):
        super().__init__(stand_in.load(folder))
        self._state = stand_in.StandIn.in_dll(self.cudart, "stand_in")
        self._phantom_addresses = itertools.cycle(PHANTOM_ADDRESSES)
        self._watching = ExitStack()
        self.reset()

    def reset(self):
        self._state.failure.error = self._state.launch_count = 0
        self.launches = []
        self._gpus, self._seed = (SMALL,), 0
        self.mode = Mode.INTERPRET
        self.current = 0
        self.cudart.cudaGetLastError()

    @property
    def mode(self):
        return self._mode

    @mode.setter
    def mode(self, mode):
        self._mode = mode
        self._state.takes_any_stream = mode is not Mode.INTERPRET
        self._watching.close()
        if mode is not Mode.IGNORE:
            self._watching.enter_context(inside.watching_launches(self._record))
        self._configure()

    def imitate(self, *gpus):
        """Make these the machine's GPUs; none at all is a machine with no driver."""
        self._gpus = gpus
        self._configure()

    def shuffle(self, seed):
        """Run blocks, warps and lanes in another order."""
        self._seed = seed
        self._configure()

    def _configure(self):
        execute = self._mode is Mode.INTERPRET
        for ordinal, gpu in enumerate(self._gpus):
            settings = RunSettings(gpu, self._seed, execute=execute, cores=1)  # xdist has the rest
            self._state.gpus[ordinal] = as_lines(settings.for_engine()).encode()
        self._state.gpu_count, self._state.imitated = len(self._gpus), 0
        self.cudart.kbuild_gpu_configure(self._state.gpus[0])

    def _record(self, launch):
        shape = launch.grid, launch.block, launch.dynamic_shared
        stream = launch.stream or self.cudart.stand_in_launch_stream()
        self.launches.append(Launch(launch.symbol, *shape, stream, self.current, launch.arguments))

    @property
    def launch_count(self):
        return self._state.launch_count

    def capture(self, work):
        """The captured stream's launches join `launches` at each replay."""
        earlier, captured = len(self.launches), []

        def on_a_real_stream(stream):
            before, self._state.takes_any_stream = self._state.takes_any_stream, False
            try:
                work(stream)
            finally:
                self._state.takes_any_stream = before
            made = self.launches[earlier:]
            captured.extend(launch for launch in made if launch.stream == stream)
            self.launches[earlier:] = (launch for launch in made if launch.stream != stream)

        launch_graph = super().capture(on_a_real_stream)

        def replay():
            launch_graph()
            self.launches += captured

        return replay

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

    def fail(self, function, error=LAUNCH_FAILURE, *, attribute=0, after=0):
        """Make one call fail, of a function of stand_in.c. Any launch is cudaLaunchKernel."""
        self._state.failure = stand_in.Failure(function.encode(), attribute, after, error)

    def empty(self, shape, dtype, *, ordinal=0):
        """Never written: it reads as NaN, and a kernel's use of it is a finding."""
        shape = np.broadcast_shapes(shape)
        allocation = Allocation(self, math.prod(shape) * np.dtype(dtype).itemsize)
        return DeviceArray(allocation, layout_at(allocation.address, shape, dtype), dtype, ordinal)

    def phantom(self, shape, dtype, *, ordinal=0):
        """An array of any size with no memory behind it, for launches that are not interpreted."""
        layout = layout_at(next(self._phantom_addresses), np.broadcast_shapes(shape), dtype)
        return DeviceArray(None, layout, dtype, ordinal)

    def synchronize(self):
        self.raise_findings()
        super().synchronize()

    def raise_findings(self):
        if findings := inside.claim_findings():
            inside.recover()
            raise Found(findings)

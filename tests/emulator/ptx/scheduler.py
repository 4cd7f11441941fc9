"""Runs a launch. Within a turn, threads at one place run together, and the earliest goes first."""

import gc
import math

import numpy as np

from tests.emulator.ptx.decoder import Ending, program_of
from tests.emulator.ptx.faults import Deadlock, KernelFault, Trap
from tests.emulator.ptx.schedules import IN_STEP
from tests.emulator.ptx.threads import WARP, Threads

RESIDENT_THREADS = 1 << 15  # blocks that wait for one another must all fit, as on a GPU
PATIENCE = 100  # rounds of polling in which nothing is written


def run_grid(launch, memory, schedule=IN_STEP):
    blocks = range(math.prod(launch.grid))
    resident = RESIDENT_THREADS // math.prod(launch.block)
    gc.disable()  # decoding makes many closures and no garbage; looking for it costs a third
    try:
        program = program_of(launch.kernel)
        for first in blocks[::resident]:
            together = blocks[first : first + resident]
            threads = Threads(launch, together, memory, program.body.sizes, schedule.late_copies)
            # Instructions also compute on the leftovers of threads that are not selected.
            with np.errstate(all="ignore"):
                Scheduler(program, threads, schedule).run()
    except KernelFault as fault:
        fault.add_note(f"in {launch.kernel.name}")
        raise
    finally:
        gc.enable()


class Places(dict):
    """Masks of threads, by the statement at which they go on."""

    def add(self, place, mask):
        if np.count_nonzero(mask):
            self[place] = self[place] | mask if place in self else mask

    def move(self, chosen, other):
        places = list(self.items())
        self.clear()
        for place, mask in places:
            other.add(place, mask & chosen)
            self.add(place, mask & ~chosen)


class Scheduler:
    def __init__(self, program, threads, schedule):
        self.program, self.threads = program, threads
        self.everyone = np.ones(threads.count, bool)
        self.exited = ~self.everyone
        self.ready, self.woken = Places(), Places({0: self.everyone})
        warp_of = np.arange(threads.count) % threads.per_block // WARP
        turn_of = schedule.turn_of(np.unique(warp_of))[warp_of]
        self.turns = [turn_of == turn for turn in np.unique(turn_of)]
        self.at_barrier, self.polling, self.short_of_a_warp = Places(), Places(), Places()
        self.idle_rounds = self.writes_seen = 0

    def run(self):
        while not self.exited.all():
            for turn in self.turns:
                self.woken.move(turn, self.ready)
                while self.ready:
                    place = min(self.ready)
                    self._advance(place, self.ready.pop(place))
            self._wake()

    def _advance(self, place, mask):
        block, threads = self.program[place], self.threads
        if block.warp_wide:
            mask = mask | self.short_of_a_warp.pop(place, False)
            complete = self._in_complete_groups(mask, WARP)
            self.short_of_a_warp.add(place, mask & ~complete)
            mask = mask & complete
        selected = np.count_nonzero(mask)
        if not selected:
            return
        threads.select(None if selected == threads.count else mask)
        try:
            for step, text in block.steps:  # noqa: B007 (the note below names it)
                step(threads)
        except KernelFault as fault:
            fault.add_note(f"at {text}")
            raise
        self._end(block, mask)

    def _end(self, block, mask):
        if block.condition:
            taken = block.condition(self.threads)
            self.ready.add(block.following, mask & ~taken)
            mask = mask & taken
        match block.ending:
            case Ending.NONE:
                self.ready.add(block.following, mask)
            case Ending.BRANCH:
                self.ready.add(block.target, mask)
            case Ending.BARRIER:
                self.at_barrier.add(block.following, mask)
            case Ending.POLL:
                self.polling.add(block.following, mask)
            case Ending.EXIT:
                self.exited = self.exited | mask
            case Ending.TRAP if mask.any():
                raise Trap(f"{np.count_nonzero(mask)} threads trap")

    def _in_complete_groups(self, arrived, size):
        """The threads of each warp or block whose members have all arrived, or exited."""
        return (arrived | self.exited).reshape(-1, size).all(axis=1).repeat(size)

    def _wake(self):
        arrived = np.logical_or.reduce([self.exited, *self.at_barrier.values()])
        self.at_barrier.move(self._in_complete_groups(arrived, self.threads.per_block), self.woken)
        if self.woken:
            return
        progressed = self.threads.global_writes > self.writes_seen
        self.idle_rounds = 0 if progressed else self.idle_rounds + 1
        self.writes_seen = self.threads.global_writes
        if self.idle_rounds > PATIENCE:
            raise Deadlock(f"{np.count_nonzero(~self.exited)} threads wait for ever")
        self.polling.move(self.everyone, self.woken)
        self.short_of_a_warp.move(self.everyone, self.woken)  # the rest may have exited since

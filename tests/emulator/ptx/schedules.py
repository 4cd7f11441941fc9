"""Orders in which a GPU may run a block's warps between two barriers. Any must give one result."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Schedule:
    name: str
    # From the warps' numbers to their turns. Warps of one turn run in step, and each turn costs
    # the interpreter as much as the whole block in step.
    turn_of: Callable[[np.ndarray], np.ndarray] = np.zeros_like
    late_copies: bool = False  # cp.async lands at the wait that covers it, not at once

    def __str__(self):
        return self.name


def ahead(warp):
    """A negative number counts from the block's last warp."""
    return Schedule(f"warp {warp} ahead", lambda warps: warps != warps[warp])


def behind(warp):
    return Schedule(f"warp {warp} behind", lambda warps: warps == warps[warp])


IN_STEP = Schedule("in step")
LATE_COPIES = Schedule("late copies", late_copies=True)
# Between them, these two run every pair of warps in both orders.
ASCENDING = Schedule("ascending", np.positive)
DESCENDING = Schedule("descending", np.negative)

"""The ways in which a stored shard can become a weight that a Marlin kernel reads."""

from math import lcm

from msgspec import Struct

from kbuild.llm.admission.sharding import Shard, Unfit
from kbuild.llm.formats import MARLIN, MARLIN_TILES, PER_CHANNEL, Format, Tiles
from kbuild.llm.formats.weights import round_up

PARTIAL_ACT_ORDER = 0  # the `group` trait of the kernels that look up each row's group

# As the entry points have them: see csrc/llm/units/common/marlin_rules.h.
_MAX_SIDE = 2**20
_MAX_VALUES = {"linear": 2**32, "experts": 2**31 - 1}


class Lowering(Struct, frozen=True):
    k: int
    n: int
    group: int  # the kernel's, which is not always the checkpoint's
    repacked: bool
    padded: bool

    @property
    def is_direct(self) -> bool:
        return not (self.repacked or self.padded)

    @property
    def size(self) -> tuple[int, int]:
        """For sorting: of two shapes with as many values, the squarer comes first."""
        return self.k * self.n, self.k + self.n


def candidates(
    format: Format, shard: Shard, kind: str = "linear", tiles: Tiles = MARLIN_TILES
) -> tuple[Lowering, ...]:
    """Direct first, then transforms by rising size. Raises Unfit if there is none."""
    one_group = format.group == PER_CHANNEL or format.group >= shard.full_k
    act_order = format.act_order and not one_group
    if act_order and shard.k < shard.full_k:
        group, step = PARTIAL_ACT_ORDER, 1
    elif one_group and format.layout.block == 1:
        group, step = PER_CHANNEL, 1
    else:
        group, step = format.group, format.group

    shapes = [(round_up(shard.k, lcm(k, step)), round_up(shard.n, n)) for k, n in tiles]
    if (shard.k, shard.n) in shapes:
        shapes = [(shard.k, shard.n)]
    elif act_order:
        raise Unfit(f"{_misfit(shard, step, tiles)}, and act-order rules out padding")
    most = _MAX_VALUES[kind]
    shapes = [(k, n) for k, n in dict.fromkeys(shapes) if max(k, n) <= _MAX_SIDE and k * n <= most]
    if not shapes:
        raise Unfit(
            f"the shard K={shard.k}, N={shard.n} passes the kernel's limits: "
            f"{_MAX_SIDE} for a side, {most} values in all"
        )
    lowerings = (
        Lowering(
            k,
            n,
            # A kernel for groups computes wrongly when there is just one.
            PER_CHANNEL if group == k else group,
            repacked=format.layout != MARLIN,
            padded=(k, n) != (shard.k, shard.n),
        )
        for k, n in shapes
    )
    return tuple(sorted(lowerings, key=lambda lowering: lowering.size))


def _misfit(shard: Shard, group: int, tiles: Tiles) -> str:
    if shard.k % group:
        return f"{shard.k} is not divisible by group size {group}"
    sizes = " or ".join(f"{k}x{n}" for k, n in tiles)
    return f"the shard K={shard.k}, N={shard.n} fills no whole tiles of {sizes}"

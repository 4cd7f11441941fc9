"""`kbuild inspect --env` on a real environment, beside `ldd -r` over the same libraries."""

from benchmarks.harness import KBUILD, Context, Figure, cost_of
from benchmarks.published import environment, scanned

ROUNDS = 5
GPUS = ("A100", "H100", "B200")
_MAY_REFUSE = ("sh", "-c", '"$@"; test $? -le 1', "sh")


def measure(context: Context) -> list[Figure]:
    prefix = environment(context, "cuda13")
    files = list(scanned(prefix))
    commands = ([*KBUILD, "inspect", "--env", prefix], ["ldd", "-r", *files])
    # In turns, so that a busy moment weighs on both.
    rounds = [[cost_of([*_MAY_REFUSE, *command]) for command in commands] for _ in range(ROUNDS)]
    ours, theirs = zip(*rounds, strict=True)
    subject = f"{len(files)} libraries of {sum(one.stat().st_size for one in files) / 1e9:.1f} GB"
    figures = []
    for clock in ("wall", "cpu"):
        mine, other = (min(getattr(cost, clock) for cost in costs) for costs in (ours, theirs))
        method = f"{mine:.2f} against {other:.2f} s on {subject}, best of {ROUNDS}"
        figures.append(Figure(f"the scan against ldd -r, {clock} time", mine / other, method, 1))
    peak = max(cost.peak_mb for cost in ours)
    judging = cost_of([*_MAY_REFUSE, *commands[0], *(f"--gpu={gpu}" for gpu in GPUS)])
    return [
        *figures,
        Figure("its peak memory in MB", peak, "resident, mapped pages included", 500),
        Figure("the same with three GPUs", judging.peak_mb, f"in {judging.cpu:.0f} CPU-s", 500),
    ]

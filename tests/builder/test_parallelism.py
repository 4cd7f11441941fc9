import os

import pytest

from kbuild.builder.parallelism import read_capacity
from kbuild.builder.settings import read_settings
from kbuild.errors import InvalidUsage

GIB = 2**30
V2 = {"proc/self/cgroup": "0::/ci/job\n"}
V1 = {"proc/self/cgroup": "5:memory:/job\n4:cpu,cpuacct:/job\n"}

MACHINES = {
    "no limits": (V2 | {"sys/fs/cgroup/ci/job/memory.max": "max"}, 16),
    "little memory free": ({"proc/meminfo": f"MemAvailable: {6 * 2**20} kB"}, 6),
    "4 GiB limit": (V2 | {"sys/fs/cgroup/ci/job/memory.max": 4 * GIB}, 4),
    "a parent's limit": (V2 | {"sys/fs/cgroup/ci/memory.max": 3 * GIB}, 3),
    "a container's view": (V2 | {"sys/fs/cgroup/memory.max": 2 * GIB}, 2),
    "less than one job's": (V2 | {"sys/fs/cgroup/memory.max": GIB // 2}, 1),
    "CPU quota": (V2 | {"sys/fs/cgroup/ci/job/cpu.max": "250000 100000"}, 3),
    "no CPU quota": (V2 | {"sys/fs/cgroup/ci/job/cpu.max": "max 100000"}, 16),
    "v1 memory": (V1 | {"sys/fs/cgroup/memory/job/memory.limit_in_bytes": 5 * GIB}, 5),
    "v1 quota": (
        V1
        | {"sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_quota_us": 200000}
        | {"sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_period_us": 100000},
        2,
    ),
}


@pytest.mark.parametrize("case", MACHINES)
def test_jobs_fit_the_tightest_limit_on_sixteen_cores(tmp_path, monkeypatch, case):
    files, jobs = MACHINES[case]
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16))
    for name, text in ({"proc/meminfo": f"MemAvailable: {64 * 2**20} kB"} | files).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert read_capacity(tmp_path).jobs == jobs


def test_the_flag_wins_over_max_jobs(monkeypatch):
    monkeypatch.setenv("MAX_JOBS", " 7 ")
    assert (read_settings().job_count(), read_settings(jobs=3).job_count()) == (7, 3)


@pytest.mark.parametrize("count", ["0", "-1", "many", "1.5"])
def test_a_job_count_that_is_none_is_refused(monkeypatch, count):
    monkeypatch.setenv("MAX_JOBS", count)
    with pytest.raises(InvalidUsage, match="MAX_JOBS"):
        read_settings().job_count()

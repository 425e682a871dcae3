"""The default number of threads, on machines described by their files."""

import pytest

from charlm import cores
from charlm.cores import available_cores, linux_cores, memory_limit, windows_cores

CPU = "sys/devices/system/cpu/cpu"
PAIRS = {f"{CPU}{cpu}/topology/thread_siblings_list": f"{cpu & ~1}-{cpu | 1}" for cpu in range(4)}
HYBRID = PAIRS | {"sys/devices/cpu_atom/cpus": "4-6,7"}
MACHINES = {
    "nothing known": ({}, range(8), 8),
    "two hardware threads a core": (PAIRS, range(4), 2),
    "Intel hybrid": (HYBRID, range(8), 2),
    "pinned to efficiency cores": (HYBRID, range(5, 8), 3),
    "Arm, three sizes": (
        {f"{CPU}{cpu}/cpu_capacity": str(size) for cpu, size in enumerate([380, 380, 380, 870, 870, 1024])},
        range(6),
        3,
    ),
    "no quota": ({"proc/self/cgroup": "0::/", "sys/fs/cgroup/cpu.max": "max 100000"}, range(8), 8),
    "half a core": ({"proc/self/cgroup": "0::/", "sys/fs/cgroup/cpu.max": "50000 100000"}, range(8), 1),
    "a parent's quota": (
        {
            "proc/self/cgroup": "0::/pod/job",
            "sys/fs/cgroup/pod/cpu.max": "300000 100000",
            "sys/fs/cgroup/pod/job/cpu.max": "600000 100000",
        },
        range(8),
        3,
    ),
    "version 1 groups, seen from inside": (
        {
            "proc/self/cgroup": "5:memory:/docker/a\n4:cpu,cpuacct:/docker/a",
            "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "200000",
            "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000",
        },
        range(8),
        2,
    ),
}


def write_files(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text + "\n")


@pytest.mark.parametrize(
    ("groups", "limits", "expected"),
    [
        ("0::/", {"memory.max": "max"}, float("inf")),
        ("0::/", {"memory.max": "500"}, 500),
        ("0::/slurm/job/step", {"slurm/job/memory.max": "300", "slurm/job/step/memory.max": "max"}, 300),
        ("0::/slurm/job", {"slurm/other/memory.max": "1", "slurm/job/memory.max": "400"}, 400),
        ("5:memory:/job\n4:cpu:/", {"memory/job/memory.limit_in_bytes": "200"}, 200),
        ("5:memory:/docker/a", {"memory/memory.limit_in_bytes": "100"}, 100),
    ],
)
def test_the_memory_limit_is_the_lowest_of_a_group_and_its_parents(groups, limits, expected, tmp_path):
    write_files(tmp_path, {"proc/self/cgroup": groups})
    write_files(tmp_path / "sys/fs/cgroup", limits)
    assert memory_limit(tmp_path) == expected


@pytest.mark.parametrize("machine", MACHINES)
def test_linux_counts_performance_cores_within_the_quota(machine, tmp_path):
    files, cpus, expected = MACHINES[machine]
    write_files(tmp_path, files)
    assert linux_cores(frozenset(cpus), tmp_path) == expected


def test_windows_counts_the_fastest_class():
    def core(speed_class):
        return bytes([0, 0, 0, 0, 48, 0, 0, 0, 0, speed_class]).ljust(48, b"\0")

    assert windows_cores(core(1) * 6 + core(0) * 8) == 6
    assert windows_cores(core(0) * 4) == 4


@pytest.mark.parametrize(("value", "expected"), [("1", 1), ("3,2", 3), ("64", 6), ("0", 6), ("", 6), ("many", 6)])
def test_omp_num_threads_is_honoured(value, expected, monkeypatch):
    monkeypatch.setattr(cores, "_cores", lambda: 6)
    monkeypatch.setenv("OMP_NUM_THREADS", value)
    assert available_cores() == expected

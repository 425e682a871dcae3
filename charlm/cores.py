"""How many cores this process should use, and how much memory its control groups allow."""

import math
import os
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

# An efficiency core has under half the capacity of the fastest. A processor's performance cores differ by far less.
_PERFORMANCE_SHARE = 0.7


def available_cores() -> int:
    """The performance cores open to this process, within its container's quota and `OMP_NUM_THREADS`."""
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    cores = _cores()
    return min(cores, int(asked)) if asked.isdecimal() and int(asked) else cores


def _cores() -> int:
    if sys.platform == "linux":
        return linux_cores(frozenset(os.sched_getaffinity(0)), Path("/"))
    return _reported_cores() or os.cpu_count() or 1


@cache
def linux_cores(cpus: frozenset[int], root: Path) -> int:
    """The cores to use among these logical CPUs, by the /sys and /proc under `root`."""
    folders = {cpu: root / f"sys/devices/system/cpu/cpu{cpu}" for cpu in cpus}
    capacities = {cpu: int(_read(folder / "cpu_capacity") or 1) for cpu, folder in folders.items()}
    fast = {cpu for cpu in cpus if capacities[cpu] >= _PERFORMANCE_SHARE * max(capacities.values())}
    # Intel's hybrid processors list their efficiency cores instead.
    fast = fast - _cpu_list(_read(root / "sys/devices/cpu_atom/cpus")) or fast
    physical = {_read(folders[cpu] / "topology/thread_siblings_list") or cpu for cpu in fast}
    return min([len(physical), *(math.ceil(quota) for quota in _quotas(root))])


def memory_limit(root: Path = Path("/")) -> float:
    """The bytes that a container, Slurm or systemd allows this process, or infinity."""
    names = ("memory.max", "memory.limit_in_bytes")  # in cgroup v2 and in v1
    limits = (_read(folder / name) for folder in _cgroups(root, "memory") for name in names)
    return min((int(limit) for limit in limits if limit.isdecimal()), default=math.inf)


def _quotas(root: Path) -> Iterator[float]:
    """The CPU limits of this process's control groups, in cores."""
    for folder in _cgroups(root, "cpu"):
        version_1 = f"{_read(folder / 'cpu.cfs_quota_us')} {_read(folder / 'cpu.cfs_period_us')}"
        quota, _, period = (_read(folder / "cpu.max") or version_1).partition(" ")
        if quota.isdecimal() and period.isdecimal():
            yield int(quota) / int(period)


def _cgroups(root: Path, controller: str) -> Iterator[Path]:
    """The folders of this process's control groups and of their parents, whose limits also apply."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):  # cgroup v2 names no controller
            group = Path(name.lstrip("/"))
            yield from (root / "sys/fs/cgroup" / controllers / each for each in (group, *group.parents))


def _cpu_list(text: str) -> set[int]:
    """The CPUs of a list such as `0-3,8`."""
    spans = [span.split("-") for span in text.split(",") if span]
    return {cpu for span in spans for cpu in range(int(span[0]), int(span[-1]) + 1)}


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes()).strip()
    except OSError:
        return ""


@cache
def _reported_cores() -> int:
    """The physical performance cores that macOS or Windows reports, or 0."""
    import ctypes

    if sys.platform == "darwin":
        count = ctypes.c_int(0)
        for name in (b"hw.perflevel0.physicalcpu", b"hw.physicalcpu"):
            size = ctypes.c_size_t(ctypes.sizeof(count))
            if not ctypes.CDLL(None).sysctlbyname(
                name, ctypes.byref(count), ctypes.byref(size), None, ctypes.c_size_t()
            ):
                return count.value
    if sys.platform == "win32":
        describe, cores_only = ctypes.windll.kernel32.GetLogicalProcessorInformationEx, 0
        length = ctypes.c_ulong(0)
        describe(cores_only, None, ctypes.byref(length))
        records = ctypes.create_string_buffer(length.value)
        if describe(cores_only, records, ctypes.byref(length)):
            return windows_cores(records.raw)
    return 0


def windows_cores(records: bytes) -> int:
    """Count the fastest cores. A core's record has its length at byte 4, and its class of speed at byte 9."""
    classes = []
    while records:
        classes.append(records[9])
        records = records[int.from_bytes(records[4:8], "little") :]
    return classes.count(max(classes, default=0))

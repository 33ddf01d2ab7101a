"""How many cores and how much memory this process may use, in a container too."""

import ctypes
import functools
import os
import sys
from pathlib import Path

import joblib

from widemargin.core.arrays import MEGABYTE

LARGEST_DEFAULT_CACHE = 2048 * MEGABYTE
CGROUP_ROOT = Path("/sys/fs/cgroup")


def thread_count(n_jobs: int | None) -> int:
    """Return the threads for `n_jobs`, as in scikit-learn except that None means all cores."""
    if n_jobs is not None and n_jobs > 0:
        return int(n_jobs)
    return max(1, usable_cores() + 1 + int(n_jobs or -1))


def usable_cores() -> int:
    """Return the number of cores for this process, capped by OMP_NUM_THREADS."""
    # joblib and Dask tell each worker process its share of the cores through this variable.
    share = os.environ.get("OMP_NUM_THREADS", "")
    if share and _has_started_dask_workers():
        share = _share_at_start(os.getpid())
    cores = _allowed_cores(os.getpid())
    return min(cores, int(share)) if share.isdecimal() and int(share) > 0 else cores


def _has_started_dask_workers() -> bool:
    """Dask sets its workers' variables, this among them, in the parent. It never restores them."""
    return "distributed" in sys.modules and "MALLOC_TRIM_THRESHOLD_" in os.environ


@functools.cache
def _share_at_start(process: int) -> str:
    import psutil  # Dask's scheduler requires it

    return str(psutil.Process(process).environ().get("OMP_NUM_THREADS", ""))


@functools.cache
def _allowed_cores(_process: int) -> int:
    """Return the number of cores that CPU affinity and a container's quota allow.

    The query is slow, so it is cached. The process id is the key, so a forked child asks again.
    """
    return int(joblib.cpu_count())


@functools.cache
def total_memory(cgroup_root: Path = CGROUP_ROOT) -> int:
    """Return the bytes of physical memory, or the container's limit where that is less."""
    files = cgroup_root / "memory.max", cgroup_root / "memory" / "memory.limit_in_bytes"
    limits = [path.read_text().strip() for path in files if os.access(path, os.R_OK)]
    return min([_physical_memory(), *(int(n) for n in limits if n.isdecimal())])


def _physical_memory() -> int:
    if sys.platform == "win32":
        # A MEMORYSTATUSEX begins with its own size, and has the total in its second eight bytes.
        status = (ctypes.c_uint64 * 8)(64)
        ctypes.windll.kernel32.GlobalMemoryStatusEx(status)
        return int(status[1])
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def cache_bytes(cache_size: float | None) -> int:
    """Convert `cache_size` from MB to bytes. None means a quarter of memory, at most 2 GB."""
    if cache_size is None:
        return min(total_memory() // 4, LARGEST_DEFAULT_CACHE)
    return int(min(cache_size * MEGABYTE, total_memory()))

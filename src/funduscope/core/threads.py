"""CPU and thread counts, and concurrent execution in threads."""

import math
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

_MAX_DEFAULT_THREAD_COUNT = 8  # more threads contend for the GIL and only add memory
_CGROUP_ROOT = Path("/sys/fs/cgroup")
# The files that hold a CPU quota and its period, under cgroup v2 and v1.
_CGROUP_QUOTA_FILES = (("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"))

# The last `set_thread_count` argument, keyed by the count that OpenCV reported after that call.
_thread_count_by_opencv_count: dict[int, int] = {}


def get_cpu_count() -> int:
    """Return the CPUs available under this process's affinity, cgroup quota and SLURM job."""
    limits = [os.process_cpu_count() or 1]
    for names in _CGROUP_QUOTA_FILES:
        with suppress(OSError):
            quota, period = " ".join((_CGROUP_ROOT / name).read_text() for name in names).split()
            if quota.isdecimal():  # "max" and "-1" mean unlimited
                limits.append(math.ceil(int(quota) / int(period)))
    slurm_limit = os.environ.get("SLURM_CPUS_PER_TASK", "")
    if slurm_limit.isdecimal():
        limits.append(int(slurm_limit))
    return max(1, min(limits))


def set_thread_count(thread_count: int) -> None:
    """Limit OpenCV, later ONNX sessions and the Numba kernels to `thread_count` threads."""
    import cv2  # not at module level: the parent process of a batch needs only `get_cpu_count`

    cv2.setNumThreads(thread_count)
    if cv2.getNumThreads() > thread_count:
        # OpenCV's macOS backend (Grand Central Dispatch) is either unlimited or, at 0, serial.
        cv2.setNumThreads(0)
    _thread_count_by_opencv_count.clear()
    _thread_count_by_opencv_count[cv2.getNumThreads()] = thread_count


def get_thread_count() -> int:
    """Return the thread limit of one analysis, from `set_thread_count` or `cv2.setNumThreads`."""
    import cv2

    opencv_count = cv2.getNumThreads()
    return _thread_count_by_opencv_count.get(
        opencv_count, max(1, min(opencv_count, get_cpu_count()))
    )


def get_default_thread_count() -> int:
    """Return the default number of images to process concurrently."""
    return min(get_cpu_count(), _MAX_DEFAULT_THREAD_COUNT)


def run_concurrently(*functions: Callable[[], Any], thread_count: int | None = None) -> list[Any]:
    """Return the results of `functions`, of which the calling thread runs at least the first.

    All calls share `thread_count - 1` helper threads, so nested calls stay within that limit. The
    caller runs what no helper has started. If several fail, the first one's exception is raised.

    Args:
        functions: The longest should be first.
        thread_count: By default `get_thread_count()`.
    """
    helper_count = (thread_count or get_thread_count()) - 1
    if not helper_count:
        return [function() for function in functions]
    # Tasks hold an index, so that a cancelled one in the queue keeps no function's arrays alive.
    pending_functions = dict(enumerate(functions))
    futures = {}
    with suppress(RuntimeError):  # the main thread has exited, so no task can be submitted
        for index in range(len(functions) - 1, 0, -1):
            futures[index] = _get_helper_pool(helper_count).submit(
                _run_pending_function, pending_functions, index
            )
    try:
        return [
            function()
            if index not in futures or futures[index].cancel()
            else futures[index].result()
            for index, function in enumerate(functions)
        ]
    finally:
        pending_functions.clear()


def _run_pending_function(functions: dict[int, Callable[[], Any]], index: int) -> Any:
    function = functions.get(index)
    return function() if function else None


@cache
def _get_helper_pool(helper_count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(helper_count, "funduscope")


if hasattr(os, "register_at_fork"):  # a forked process inherits the pools without their threads
    os.register_at_fork(after_in_child=_get_helper_pool.cache_clear)


def process_row_bands(
    function: Callable[[slice], object], height: int, band_height: int, thread_count: int
) -> None:
    """Call `function` on each band of rows. Small bands keep temporary arrays in the cache."""
    tops = iter(range(0, height, band_height))

    def process_bands() -> None:
        for top in tops:
            function(slice(top, min(top + band_height, height)))

    worker_count = min(thread_count, math.ceil(height / band_height))
    run_concurrently(*[process_bands] * worker_count, thread_count=thread_count)


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], thread_count: int | None = None
) -> Iterator[Result]:
    """Yield `function(item)` in input order, buffering at most two results per thread."""
    thread_count = thread_count or get_default_thread_count()
    with ThreadPoolExecutor(thread_count) as executor:
        yield from executor.map(function, items, buffersize=2 * thread_count)

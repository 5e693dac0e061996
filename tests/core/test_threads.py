import subprocess
import sys
import threading
from functools import partial
from itertools import count, islice

import cv2
import pytest

from funduscope.core import threads

CPU_COUNT = 8


@pytest.fixture(params=["pthreads", "grand_central_dispatch"])
def opencv_backend(request, monkeypatch):
    """Mock the thread settings of OpenCV's backends, as its `parallel.cpp` implements them."""
    settings = [CPU_COUNT]

    def get_num_threads():
        if settings[-1] == 0:
            return 1
        return settings[-1] if request.param == "pthreads" else CPU_COUNT

    monkeypatch.setattr(cv2, "setNumThreads", settings.append)
    monkeypatch.setattr(cv2, "getNumThreads", get_num_threads)
    monkeypatch.setattr(threads, "get_cpu_count", lambda: CPU_COUNT)
    monkeypatch.setattr(threads, "_thread_count_by_opencv_count", {})
    return request.param


@pytest.mark.parametrize("thread_count", [1, 3, CPU_COUNT])
def test_set_thread_count_limits_every_backend(opencv_backend, thread_count):
    threads.set_thread_count(thread_count)
    assert threads.get_thread_count() == thread_count
    assert cv2.getNumThreads() <= thread_count


def test_opencv_setting_limits_the_thread_count(opencv_backend):
    assert threads.get_thread_count() == CPU_COUNT
    cv2.setNumThreads(2)
    assert threads.get_thread_count() == (2 if opencv_backend == "pthreads" else CPU_COUNT)
    cv2.setNumThreads(0)
    assert threads.get_thread_count() == 1


@pytest.mark.parametrize(("value", "expected"), [("3", 3), ("64", 8), ("", 8), ("2(x4)", 8)])
def test_cpu_count_respects_slurm(monkeypatch, tmp_path, value, expected):
    monkeypatch.setattr("os.process_cpu_count", lambda: 16)
    monkeypatch.setattr(threads, "_CGROUP_ROOT", tmp_path)
    (tmp_path / "cpu.max").write_text("750000 100000\n")
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", value)
    assert threads.get_cpu_count() == expected


def test_map_preserves_order_and_bounds_its_buffer():
    items = count()
    assert list(islice(threads.map_in_threads(str, items, 2), 3)) == ["0", "1", "2"]
    assert next(items) <= 3 + 2 * 2


def test_nested_concurrent_calls_stay_within_the_thread_count():
    barrier = threading.Barrier(3, timeout=30)

    def get_thread_ids():
        barrier.wait()
        return threads.run_concurrently(*[threading.get_ident] * 20, thread_count=3)

    results = threads.run_concurrently(*[get_thread_ids] * 3, thread_count=3)
    assert results[0][0] == threading.get_ident()
    assert len({thread_id for thread_ids in results for thread_id in thread_ids}) == 3


@pytest.mark.parametrize("thread_count", [1, 2, 5])
def test_concurrent_results_and_errors_keep_their_order(thread_count):
    functions = [partial(int, text) for text in ("1", "2", "3", "first", "second")]
    assert threads.run_concurrently(*functions[:3], thread_count=thread_count) == [1, 2, 3]
    with pytest.raises(ValueError, match="first"):
        threads.run_concurrently(*functions, thread_count=thread_count)


def test_concurrent_calls_work_after_the_main_thread_has_exited():
    script = (
        "import threading; from funduscope.core.threads import run_concurrently\n"
        "def run():\n"
        "    threading.main_thread().join()\n"
        "    print(run_concurrently(int, str, thread_count=2))\n"
        "threading.Thread(target=run).start()"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[0, '']"


def test_row_bands_cover_each_row_once():
    bands = []
    threads.process_row_bands(bands.append, 70, 16, 3)
    assert sorted(row for band in bands for row in range(band.start, band.stop)) == list(range(70))

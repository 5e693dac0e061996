from contextlib import closing

from worker_probes import get_worker_state

from funduscope.batch.dask_executor import _get_pool, _run_task
from funduscope.batch.jobs import Settings
from funduscope.batch.pool import WorkerPool

EXPECTED_STATE = {
    "is_stdin_null": True,
    "telemetry_disabled": "1",
    "blas_thread_count": "1",
    "thread_count": 1,
}


def test_slurm_limits_the_workers_and_their_threads(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    with closing(WorkerPool(Settings())) as pool:
        assert pool.start_workers(None, image_count=100) == 1
        assert pool.run_task(get_worker_state) == EXPECTED_STATE


def test_dask_task_overrides_the_dask_worker_environment(monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "0")
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "8")
    with closing(_get_pool(Settings())):
        assert _run_task(Settings(), get_worker_state) == EXPECTED_STATE
    _get_pool.cache_clear()

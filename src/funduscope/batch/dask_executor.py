"""The executor for a Dask cluster with a shared file system."""

import logging
import threading
from concurrent.futures import CancelledError, Future
from functools import cache

from funduscope.batch.jobs import Settings
from funduscope.batch.pool import Task, WorkerLostError, WorkerPool
from funduscope.core.errors import InputError, require_extra

logger = logging.getLogger(__name__)

_CONNECT_TIMEOUT_SECONDS = 10
_pool_lock = threading.Lock()
_get_pool = cache(WorkerPool)


class DaskExecutor:
    """Runs tasks on the workers of the Dask scheduler at `address`."""

    def __init__(self, settings: Settings, address: str) -> None:
        require_extra("cluster", "distributed")
        from distributed import Client
        from distributed.comm import get_address_host

        # The client logs many tracebacks for a lost scheduler, which we report in one line.
        logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
        self.settings = settings
        self._address = address
        self._thread_count: int | None = None  # at the latest check
        try:
            get_address_host(address)  # a Client with an invalid scheme hangs in its finalizer
            self._client = Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(
                f"No Dask scheduler at {address} ({error}). "
                "Set --scheduler to the address that `dask scheduler` printed."
            ) from error
        self._executor = self._client.get_executor(pure=False)

    def start_workers(self, image_count: int) -> None:
        self.get_worker_count()

    def get_worker_count(self) -> int:
        if self._client.status != "running":
            raise self._make_disconnect_error()
        try:
            thread_count = sum(self._client.nthreads().values())
        except OSError as error:
            raise self._make_disconnect_error() from error
        if not thread_count and self._thread_count is None:
            logger.info("Waiting for the first Dask worker.")
        elif not thread_count and self._thread_count:
            logger.warning("No Dask worker is left. Waiting for one; Ctrl-C stops the run.")
        self._thread_count = thread_count
        return max(1, thread_count)

    def submit_task[Result](self, task: Task[Result]) -> Future[Result]:
        return self._executor.submit(_run_task, self.settings, task)

    def get_result[Result](self, future: Future[Result]) -> Result:
        from distributed import KilledWorker

        try:
            return future.result()
        except KilledWorker as error:
            raise WorkerLostError("several Dask workers died on this file. Run again.") from error
        except CancelledError as error:
            raise self._make_disconnect_error() from error

    def _make_disconnect_error(self) -> InputError:
        return InputError(
            f"Lost the connection to the Dask scheduler at {self._address}. "
            "Restart it and run the same command to resume."
        )

    def close(self) -> None:
        self._client.close()


def _run_task[Result](settings: Settings, task: Task[Result]) -> Result:
    """Run `task` in a subprocess of the Dask worker.

    A crash then fails one image instead of all of the Dask worker's tasks, and the analysis gets
    the pool's environment and thread limit, whatever the Dask worker was started with.
    """
    with _pool_lock:
        pool = _get_pool(settings)
    return pool.run_task(task)

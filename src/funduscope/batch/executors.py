"""The executor protocol, bounded task submission, and the executor for this machine."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from itertools import islice
from typing import Protocol

from funduscope.batch.jobs import Settings
from funduscope.batch.pool import Task, WorkerLostError, WorkerPool

_PENDING_TASKS_PER_WORKER = 2  # one running and one queued, so that no worker idles
_POLL_INTERVAL_SECONDS = 5  # after which workers that joined a cluster receive tasks


class Executor(Protocol):
    settings: Settings

    def start_workers(self, image_count: int) -> None: ...

    def get_worker_count(self) -> int: ...

    def submit_task[Result](self, task: Task[Result]) -> Future[Result]:
        """Schedule `task(settings)` in a worker process."""

    def get_result[Result](self, future: Future[Result]) -> Result:
        """Raises `WorkerLostError` if the task crashed or timed out."""

    def close(self) -> None: ...


def map_unordered[Item, Result](
    executor: Executor, make_task: Callable[[Item], Task[Result]], items: Iterable[Item]
) -> Iterator[tuple[Item, Result | WorkerLostError]]:
    """Yield each item with its task's result in completion order, with few tasks pending."""
    remaining_items = iter(items)
    pending_futures: dict[Future[Result], Item] = {}
    while True:
        max_pending_count = _PENDING_TASKS_PER_WORKER * executor.get_worker_count()
        for item in islice(remaining_items, max(0, max_pending_count - len(pending_futures))):
            pending_futures[executor.submit_task(make_task(item))] = item
        if not pending_futures:
            return
        for future in wait(pending_futures, _POLL_INTERVAL_SECONDS, FIRST_COMPLETED).done:
            result: Result | WorkerLostError
            try:
                result = executor.get_result(future)
            except WorkerLostError as error:
                result = error
            yield pending_futures.pop(future), result


def create_executor(
    settings: Settings, cpu_count: int | None = None, scheduler_address: str | None = None
) -> Executor:
    """Return a Dask executor if `scheduler_address` is given, otherwise a local one."""
    if scheduler_address:
        from funduscope.batch.dask_executor import DaskExecutor

        return DaskExecutor(settings, scheduler_address)
    return LocalExecutor(settings, cpu_count)


class LocalExecutor:
    """Runs tasks on `cpu_count` CPUs of this machine; `None` means all that are available."""

    def __init__(self, settings: Settings, cpu_count: int | None) -> None:
        self.settings = settings
        self._pool, self._cpu_count = WorkerPool(settings), cpu_count
        self._worker_count = 1
        self._thread_pool = ThreadPoolExecutor(1)

    def start_workers(self, image_count: int) -> None:
        self._worker_count = self._pool.start_workers(self._cpu_count, image_count)
        self._thread_pool = ThreadPoolExecutor(self._worker_count)

    def get_worker_count(self) -> int:
        return self._worker_count

    def submit_task[Result](self, task: Task[Result]) -> Future[Result]:
        return self._thread_pool.submit(self._pool.run_task, task)

    def get_result[Result](self, future: Future[Result]) -> Result:
        return future.result()

    def close(self) -> None:
        self._thread_pool.shutdown(wait=False, cancel_futures=True)
        self._pool.close()

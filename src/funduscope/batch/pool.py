"""A process pool in which a crash or a timeout fails one task only.

The standard library's pools do not fit: one crash breaks every pending task, a single task cannot
be killed, workers outlive a killed parent, and each worker imports the user's script.
"""

import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from funduscope.batch.jobs import DEFAULT_TIMEOUT, Settings
from funduscope.batch.tasks import identify_model
from funduscope.core.errors import InputError
from funduscope.core.threads import get_cpu_count

# A picklable function of the run's settings: one from `batch.tasks`, or a `partial` of one.
type Task[Result] = Callable[[Settings], Result]

_REQUIRED_ENVIRONMENT = {
    # The matrices are small, and each BLAS would start one thread per CPU in every worker.
    **dict.fromkeys(
        ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"],
        "1",
    ),
    "ORT_DISABLE_TELEMETRY": "1",
}
# Without these, glibc unmaps each large array and page-faults it in again: 10 % of the run time.
_DEFAULT_ENVIRONMENT = {
    "MALLOC_MMAP_THRESHOLD_": str(2**28),
    "MALLOC_TRIM_THRESHOLD_": str(2**29),
    "MALLOC_ARENA_MAX": "1",  # each thread's arena would keep its own peak
}


class WorkerLostError(Exception):
    """A task crashed or timed out. The message becomes the `reason` of the image's row."""


class WorkerCrashError(WorkerLostError):
    """The worker process exited, or was killed by another process."""


@dataclass(frozen=True)
class Request:
    task: Callable[[], Any]
    thread_count: int
    timeout: float  # seconds


class WorkerProcess:
    """One `batch.worker` subprocess, used by one thread at a time."""

    def __init__(self) -> None:
        python_path = os.pathsep.join(map(str, filter(None, sys.path)))
        environment = {**_DEFAULT_ENVIRONMENT, **os.environ, **_REQUIRED_ENVIRONMENT}
        self._process: Any = subprocess.Popen(
            [sys.executable, "-P", "-m", "funduscope.batch.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=environment | {"PYTHONPATH": python_path},
        )
        self.is_model_loaded = False

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def execute_request(self, request: Request) -> Any:
        """Return the task's result or raise its error; kill the process at `request.timeout`."""
        timed_out = threading.Event()

        def kill_process() -> None:
            timed_out.set()
            self._process.kill()

        timer = threading.Timer(request.timeout, kill_process)
        timer.daemon = True
        timer.start()
        try:
            pickle.dump(request, self._process.stdin)
            self._process.stdin.flush()
            result, error = pickle.load(self._process.stdout)
        except OSError, EOFError, ValueError, pickle.UnpicklingError:
            self.close()
            if timed_out.is_set():
                raise WorkerLostError(
                    f"the analysis timed out after {request.timeout:g} s. "
                    "Check the file, or increase --timeout."
                ) from None
            raise WorkerCrashError(
                "the worker process crashed twice. Check the file, or reduce --jobs to free memory."
            ) from None
        finally:
            timer.cancel()
        if error:
            raise error
        return result

    def close(self) -> None:
        self._process.kill()
        for pipe in (self._process.stdin, self._process.stdout):
            with suppress(OSError):
                pipe.close()
        self._process.wait()


class WorkerPool:
    """Gives each calling thread a worker with the model loaded, starting workers on demand."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._threads_per_worker = 1
        self._lock = threading.Lock()
        self._is_closed = False
        self._workers = [WorkerProcess()]  # imports its libraries during input discovery
        self._idle_workers = list(self._workers)

    def start_workers(self, cpu_count: int | None, image_count: int) -> int:
        """Start one worker per CPU, or fewer with more threads each; return the worker count."""
        cpu_count = cpu_count or get_cpu_count()
        worker_count = max(1, min(cpu_count, image_count))
        self._threads_per_worker = max(1, min(cpu_count, get_cpu_count()) // worker_count)
        with self._lock:
            missing_count = worker_count - len(self._workers)
            self._idle_workers[:0] = [self._start_worker() for _ in range(missing_count)]
        return worker_count

    def run_task[Result](self, task: Task[Result]) -> Result:
        """Return `task(settings)`. Raises `WorkerLostError` after a timeout or a second crash."""
        try:
            return self._attempt_task(task)
        except WorkerCrashError:  # the cause may be external, such as the out-of-memory killer
            return self._attempt_task(task)

    def _attempt_task[Result](self, task: Task[Result]) -> Result:
        worker = self._acquire_worker()
        try:
            if not worker.is_model_loaded:  # loading does not count toward the task's timeout
                worker.execute_request(self._build_request(identify_model, DEFAULT_TIMEOUT))
                worker.is_model_loaded = True
            return worker.execute_request(self._build_request(task, self.settings.timeout))
        finally:
            self._idle_workers.append(worker)

    def _build_request(self, task: Task[Any], timeout: float) -> Request:
        return Request(partial(task, self.settings), self._threads_per_worker, timeout)

    def _acquire_worker(self) -> WorkerProcess:
        with self._lock:
            if self._is_closed:
                raise InputError("The worker pool is closed.")
            while self._idle_workers:
                if (worker := self._idle_workers.pop()).is_alive:
                    return worker
                worker.close()
                self._workers.remove(worker)
            return self._start_worker()

    def _start_worker(self) -> WorkerProcess:
        self._workers.append(WorkerProcess())
        return self._workers[-1]

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
        for worker in self._workers:
            worker.close()

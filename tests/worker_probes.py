"""Tasks that report a worker's state. Workers import this module to unpickle them."""

import os

from funduscope.core.threads import get_thread_count


def get_worker_state(settings):
    return {
        "is_stdin_null": os.path.samestat(os.fstat(0), os.stat(os.devnull)),  # noqa: PTH116
        "telemetry_disabled": os.environ["ORT_DISABLE_TELEMETRY"],
        "blas_thread_count": os.environ["OPENBLAS_NUM_THREADS"],
        "thread_count": get_thread_count(),
    }

"""Worker process: executes the requests that `pool.WorkerProcess` pickles to its standard input."""

import faulthandler
import gc
import os
import pickle
import queue
import signal
import sys
import threading
import warnings
from importlib import import_module
from typing import Any, BinaryIO

from funduscope.batch.pool import Request
from funduscope.core.errors import InputError, MissingExtraError
from funduscope.core.threads import get_thread_count, set_thread_count

_IDLE_TIMEOUT_SECONDS = 120  # an idle worker exits, so that an unclosed pool releases its memory
_GRACE_PERIOD_SECONDS = 10


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent process handles Ctrl-C
    warnings.simplefilter("ignore")  # decoder warnings can contain patient data
    request_pipe, response_pipe = detach_standard_streams()
    requests: queue.SimpleQueue[Request] = queue.SimpleQueue()
    threading.Thread(target=_read_requests, args=[request_pipe, requests], daemon=True).start()
    gc.disable()  # imports create many objects that never become garbage
    import_module("funduscope.pipeline")  # overlaps with the parent's input discovery
    gc.freeze()
    gc.enable()
    while True:
        try:
            request = requests.get(timeout=_IDLE_TIMEOUT_SECONDS)
        except queue.Empty:
            os._exit(0)
        pickle.dump(_execute_request(request), response_pipe, pickle.HIGHEST_PROTOCOL)
        response_pipe.flush()


def detach_standard_streams() -> tuple[BinaryIO, BinaryIO]:
    """Move the request and response pipes off descriptors 0 and 1, and return them.

    Descriptor 0 becomes the null device: on Windows, `import numpy` blocks while another thread
    reads a pipe at that descriptor (NumPy issue 24290). Descriptor 1 becomes standard error, so
    that a library's output cannot corrupt a response.
    """
    request_pipe = os.fdopen(os.dup(sys.stdin.fileno()), "rb")
    response_pipe = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    null_descriptor = os.open(os.devnull, os.O_RDONLY)
    os.dup2(null_descriptor, sys.stdin.fileno())
    os.close(null_descriptor)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    return request_pipe, response_pipe


def _execute_request(request: Request) -> tuple[Any, Exception | None]:
    if request.thread_count != get_thread_count():
        set_thread_count(request.thread_count)
    # This watchdog needs no GIL, so it ends a hung worker even after the parent was killed.
    faulthandler.dump_traceback_later(request.timeout + _GRACE_PERIOD_SECONDS, exit=True)
    try:
        return request.task(), None
    except (InputError, MissingExtraError) as error:
        return None, error
    finally:
        faulthandler.cancel_dump_traceback_later()


def _read_requests(pipe: BinaryIO, requests: queue.SimpleQueue[Request]) -> None:
    """Queue requests until EOF, then exit, so that no worker outlives its parent."""
    try:
        while True:
            requests.put(pickle.load(pipe))
    finally:
        os._exit(0)


if __name__ == "__main__":
    main()

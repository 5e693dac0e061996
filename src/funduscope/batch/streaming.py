"""`analyze_many`: batch analysis as an iterator, without an output directory."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import partial
from itertools import chain, islice
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from funduscope.batch.discovery import find_images
from funduscope.batch.jobs import DEFAULT_TIMEOUT, Settings
from funduscope.batch.pool import WorkerLostError, WorkerPool
from funduscope.batch.tasks import analyze_file
from funduscope.core.errors import InputError
from funduscope.core.threads import get_cpu_count, map_in_threads
from funduscope.inference.model_store import resolve_model_directory
from funduscope.methods import DEFAULT_METHOD

if TYPE_CHECKING:
    from funduscope.core.analysis import Analysis

AnyPath = str | PathLike[str]


def analyze_many(
    paths: AnyPath | Iterable[AnyPath],
    jobs: int | None = None,
    *,
    method: str = DEFAULT_METHOD,
    model: AnyPath | None = None,
    pixel_size_mm: float | None = None,
    device: str = "cpu",
    timeout: float = DEFAULT_TIMEOUT,
) -> Iterator[tuple[AnyPath, Analysis | InputError]]:
    """Analyse images in worker processes, buffering few results and writing no file.

    Args:
        paths: Image files, or directories to search recursively. Consumed lazily.
        jobs: The number of CPUs to use; by default all that are available.
        method, model, pixel_size_mm, device: As for `analyze`.
        timeout: The maximum time for one image, in seconds.

    Yields:
        Each path, as given and in order, with its `Analysis`; or with an `InputError` if the file
        is unreadable, crashes its worker or times out.

    Raises:
        InputError: An argument is invalid, or the model cannot be loaded.
    """
    if jobs is not None and jobs < 1:
        raise InputError(f"`jobs` must be at least 1, or None for all CPUs, got {jobs}.")
    model_directory = None if model is None else resolve_model_directory(method, model)
    settings = Settings(method, model_directory, pixel_size_mm, device, timeout=timeout)
    files = _expand_directories([paths] if isinstance(paths, str | PathLike) else paths)
    return _analyze_files(files, jobs or get_cpu_count(), settings)


def _expand_directories(paths: Iterable[AnyPath]) -> Iterator[AnyPath]:
    for path in paths:
        yield from find_images(Path(path)) if Path(path).is_dir() else [path]


def _analyze_files(
    files: Iterator[AnyPath], cpu_count: int, settings: Settings
) -> Iterator[tuple[AnyPath, Analysis | InputError]]:
    def analyze_in_worker(paths: tuple[AnyPath, Path]) -> tuple[AnyPath, Analysis | InputError]:
        given_path, absolute_path = paths
        try:
            return given_path, pool.run_task(partial(analyze_file, path=absolute_path))
        except WorkerLostError as error:
            return given_path, InputError(f"{absolute_path}: {error}")

    with closing(WorkerPool(settings)) as pool:
        first_files = list(islice(files, cpu_count))
        worker_count = pool.start_workers(cpu_count, len(first_files))
        path_pairs = ((path, Path(path).absolute()) for path in chain(first_files, files))
        yield from map_in_threads(analyze_in_worker, path_pairs, worker_count)

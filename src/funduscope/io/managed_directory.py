"""An output directory in which only Funduscope's own files are replaced or deleted."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from funduscope.io.atomic import make_foreign_file_error, translate_write_errors, write_output_file

MANIFEST_FILE = ".funduscope-files.json"


class _Manifest(BaseModel):
    format: int = 1
    # Results directory, relative to the manifest -> names of the files written from it.
    files: dict[str, list[str]] = {}


class ManagedDirectory:
    """Writes one kind of report or export of a cohort, and deletes its stale files.

    `is_own_content` recognizes that kind of file by its content. Inside `results_directory`, every
    such file belongs to the cohort. Elsewhere, several cohorts may share `directory`, so a
    manifest records which one wrote each file. `write` is thread-safe.
    """

    def __init__(
        self, directory: Path, results_directory: Path, is_own_content: Callable[[bytes], bool]
    ) -> None:
        self.directory = directory
        self._is_own_content = is_own_content
        self._written_names: set[str] = set()
        resolved_directory, resolved_results = directory.resolve(), results_directory.resolve()
        self._is_inside_results = resolved_results in resolved_directory.parents
        try:
            self._cohort_key = Path(
                os.path.relpath(resolved_results, resolved_directory)
            ).as_posix()
        except ValueError:  # on another Windows drive
            self._cohort_key = resolved_results.as_posix()

    def write(self, name: str, content: bytes) -> Path:
        """Write the file `name`, a POSIX path relative to the directory, and return its path.

        Raises `InputError` if that would replace another program's file, or on a write error.
        """
        path = self.directory / name
        if os.path.lexists(path) and not self._is_own_file(path):
            raise make_foreign_file_error(path)
        write_output_file(path, content)
        self._written_names.add(name)
        return path

    def remove_stale(self, keep: Callable[[str], bool] = lambda name: False) -> int:
        """Delete the cohort's files that this instance did not write, and return their number.

        Files whose name satisfies `keep` stay. Call it once, after the last `write`.
        """
        manifest = self._read_manifest()
        earlier_names = self._list_names(manifest) - self._written_names
        kept_names = set(filter(keep, earlier_names))
        removed_count = sum(map(self._remove_own_file, sorted(earlier_names - kept_names)))
        current_names = sorted(self._written_names | kept_names)
        if not self._is_inside_results and current_names != manifest.files.get(
            self._cohort_key, []
        ):
            # A file that this cohort replaced no longer belongs to another one.
            manifest.files = {
                key: sorted(set(names) - self._written_names)
                for key, names in manifest.files.items()
            } | {self._cohort_key: current_names}
            write_output_file(self.directory / MANIFEST_FILE, manifest.model_dump_json().encode())
        return removed_count

    def _read_manifest(self) -> _Manifest:
        try:
            return _Manifest.model_validate_json((self.directory / MANIFEST_FILE).read_bytes())
        except OSError, ValidationError:
            return _Manifest()  # without it, nothing is deleted

    def _list_names(self, manifest: _Manifest) -> set[str]:
        if self._is_inside_results:
            paths = (path for path in self.directory.rglob("*") if path.is_file())
            return {path.relative_to(self.directory).as_posix() for path in paths}
        names = manifest.files.get(self._cohort_key, [])
        return {name for name in names if not (Path(name).anchor or ".." in Path(name).parts)}

    def _is_own_file(self, path: Path) -> bool:
        try:
            return path.is_file() and self._is_own_content(path.read_bytes())
        except OSError:
            return False

    def _remove_own_file(self, name: str) -> bool:
        path = self.directory / name
        if not self._is_own_file(path):
            return False
        with translate_write_errors(path):
            path.unlink()
        with suppress(OSError):  # at the first directory that is not empty
            for parent in Path(name).parents[:-1]:
                (self.directory / parent).rmdir()
        return True

"""Resolution of image names, as written in tables or mask file names, to paths."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path, PurePosixPath


class PathIndex:
    """Case-insensitive index of paths by their trailing components, with optional extension."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._paths = list(paths)
        self._index_by_depth: dict[int, dict[str, list[Path]]] = {}

    def find_matches(self, name: str, base_directory: Path) -> list[Path]:
        """Return the paths that end in `name`, which may use either path separator.

        An exact match of `name` relative to `base_directory` takes precedence over the others.
        """
        relative_path = PurePosixPath(name.replace("\\", "/"))
        key = _normalize_name(relative_path.as_posix()).lstrip("/")
        candidates = self._get_index(key.count("/") + 1).get(key, [])
        exact_path = base_directory / relative_path
        exact_matches = [path for path in candidates if exact_path in (path, path.with_suffix(""))]
        return exact_matches or candidates

    def _get_index(self, depth: int) -> dict[str, list[Path]]:
        """Paths by their last `depth` components; each patient may have a file named OD.jpg."""
        if depth not in self._index_by_depth:
            index = self._index_by_depth.setdefault(depth, defaultdict(list))
            for path in self._paths:
                for name in {path.name, path.stem}:
                    index[_normalize_name("/".join([*path.parts[-depth:-1], name]))].append(path)
        return self._index_by_depth[depth]


def _normalize_name(name: str) -> str:
    # macOS stores file names in decomposed form (NFD), and spreadsheets use NFC.
    return unicodedata.normalize("NFC", name).casefold()

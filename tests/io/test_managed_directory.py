import pytest

from funduscope.core.errors import InputError
from funduscope.io.managed_directory import ManagedDirectory


def write_files(directory, results_directory, names, **options):
    output = ManagedDirectory(directory, results_directory, lambda content: content == b"own")
    for name in names:
        output.write(name, b"own")
    return output.remove_stale(**options)


def list_names(directory):
    return sorted(path.relative_to(directory).as_posix() for path in directory.rglob("[!.]*"))


@pytest.mark.parametrize("destination", ["results/export", "elsewhere"])
def test_only_own_stale_files_are_removed(tmp_path, destination):
    directory, results_directory = tmp_path / destination, tmp_path / "results"
    write_files(directory, results_directory, ["current", "sub/stale", "edited", "kept"])
    (directory / "edited").write_text("the user's changes")
    (directory / "notes").write_text("the user's file")
    assert write_files(directory, results_directory, ["current"], keep="kept".__eq__) == 1
    assert list_names(directory) == ["current", "edited", "kept", "notes"]
    assert write_files(directory, results_directory, []) == 2


def test_foreign_file_is_not_replaced(tmp_path):
    (tmp_path / "a").write_text("the user's file")
    with pytest.raises(InputError, match="not as Funduscope wrote it"):
        write_files(tmp_path, tmp_path / "results", ["a"])
    assert (tmp_path / "a").read_text() == "the user's file"


def test_cohorts_that_share_a_directory_keep_each_others_files(tmp_path):
    write_files(tmp_path / "shared", tmp_path / "north", ["a", "b"])
    write_files(tmp_path / "shared", tmp_path / "south", ["b", "c"])
    write_files(tmp_path / "shared", tmp_path / "north", [])
    assert list_names(tmp_path / "shared") == ["b", "c"]

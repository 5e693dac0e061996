import signal
import subprocess
import sys

import pytest
from batch_helpers import (
    is_running,
    make_fault_environment,
    read_csv_rows,
    read_statuses,
    run_command,
    run_inline,
    start_command,
    wait_until,
    write_image,
)

from funduscope.cohort import Cohort


@pytest.fixture(scope="module")
def cohort(tmp_path_factory, retina):
    """Return a directory of two images, and the summary.csv of an uninterrupted run."""
    directory = tmp_path_factory.mktemp("cohort")
    write_image(directory / "in/a.png", retina)
    write_image(directory / "in/hang.png", retina, 540)
    run_inline([directory / "in"], directory / "out")
    return directory / "in", (directory / "out/summary.csv").read_bytes()


def test_demo_prints_the_overlay_path(tmp_path):
    status, output = run_command("demo", cwd=tmp_path)
    assert status == 0 and "1 ok, 0 ungradable, 0 failed" in output
    assert (tmp_path / output.split()[-1]).is_file()
    assert read_csv_rows(tmp_path / "funduscope-demo")[0]["eye"] == "left"
    assert (tmp_path / "funduscope-demo/index.html").exists()


def test_options_apply_to_the_result(cohort, tmp_path):
    (tmp_path / "list.txt").write_text(f"{cohort[0] / 'a.png'}\n{cohort[0] / 'b.png'}\n")
    status, output = run_command(
        *("analyze", "--list", "list.txt", "-o", "out", "--jobs", 1, "--pixel-size", 0.02),
        *("--save", "overlay", "--stages", "--pattern", "(?P<patient>.)"),
        cwd=tmp_path,
    )
    assert status == 1 and "1 ok, 0 ungradable, 1 failed" in output
    assert read_csv_rows(tmp_path / "out")[0]["pixel_size_mm"] == "0.02"
    directory = tmp_path / "out/images/a.png"
    assert any(directory.glob("stages/*.png")) and not (directory / "masks").exists()
    assert [row["patient"] for row in read_csv_rows(tmp_path / "out", "patients.csv")] == ["a", "b"]


@pytest.mark.parametrize(
    "invalid_arguments",
    [
        ["--method", "magic"],
        ["--save", "everything"],
        ["--pixel-size", "nan"],
        ["--tag", "Shoesize"],
        ["--pattern", "a", "--patient-tag", "PatientID"],
        ["no-such-directory"],
    ],
    ids=" ".join,
)
def test_invalid_arguments_write_nothing(invalid_arguments, cohort, tmp_path):
    status, output = run_command(
        "analyze", cohort[0], "-o", tmp_path / "out", "-j", 1, *invalid_arguments
    )
    assert status == 2 and "Error" in output and "Traceback" not in output
    assert not (tmp_path / "out").exists()


def test_invalid_scheduler_address_exits_with_status_2(cohort, tmp_path):
    pytest.importorskip("distributed")
    status, output = run_command("analyze", cohort[0], "-o", tmp_path, "--scheduler", "tpc://x")
    assert status == 2 and "No Dask scheduler" in output and "Traceback" not in output


def test_crash_or_timeout_fails_one_image(tmp_path):
    for name in ("crash.png", "hang.png", "later.png"):
        (tmp_path / name).write_bytes(b"x")
    environment = make_fault_environment(tmp_path, HANG=tmp_path / "hanging")
    status, _ = run_command(
        "analyze", ".", "-o", "out", "-j", 1, "--timeout", 2, env=environment, cwd=tmp_path
    )
    crashed, hung, later = (row["reason"] for row in read_csv_rows(tmp_path / "out"))
    assert status == 1 and "crashed" in crashed and "after 2 s" in hung and "not JPEG" in later


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGKILL"])
def test_interrupted_run_leaves_no_worker_and_resumes_to_the_same_table(
    signal_name, cohort, tmp_path
):
    arguments = "analyze", cohort[0], "-o", tmp_path / "out", "-j", 1
    run = start_command(*arguments, env=make_fault_environment(tmp_path, HANG=tmp_path / "hanging"))
    try:
        wait_until(
            lambda: (tmp_path / "hanging").exists() and Cohort(tmp_path / "out").get_row("a.png")
        )
        (worker,) = run.children()
    finally:
        run.send_signal(getattr(signal, signal_name))
    output, _ = run.communicate(timeout=60)
    assert run.returncode in (130, -9) and "Traceback" not in output
    wait_until(lambda: not is_running(worker))
    assert run_inline([cohort[0]], tmp_path / "out").analyzed_count == 1
    assert (tmp_path / "out/summary.csv").read_bytes() == cohort[1]


def test_full_disk_aborts_the_run_and_the_next_run_resumes(cohort, tmp_path):
    environment = make_fault_environment(tmp_path, FULL_AT="hang.png")
    status, output = run_command(
        "analyze", cohort[0], "-o", tmp_path / "out", "-j", 1, env=environment
    )
    assert status == 2 and "No space left" in output and "Traceback" not in output
    assert not (tmp_path / "out/images/hang.png/result.json").exists()
    assert run_inline([cohort[0]], tmp_path / "out").analyzed_count == 1
    assert (tmp_path / "out/summary.csv").read_bytes() == cohort[1]


def test_concurrent_runs_analyze_each_image_once(cohort, tmp_path):
    runs = [start_command("analyze", cohort[0], "-o", tmp_path, "-j", jobs) for jobs in (1, 2)]
    output = "".join(run.communicate(timeout=300)[0] for run in runs)
    assert [run.returncode for run in runs] == [0, 0]
    assert output.count("(2 done earlier)") == 1
    assert (tmp_path / "summary.csv").read_bytes() == cohort[1]


def test_parent_process_imports_no_scientific_library(tmp_path):
    (tmp_path / "empty.jpg").write_bytes(b"")
    script = (
        "import atexit, sys; from funduscope.cli import main\n"
        "atexit.register(lambda: print({'numpy', 'cv2', 'PIL'} & set(sys.modules))); main()"
    )
    arguments = [sys.executable, "-c", script, "analyze", ".", "-o", "out"]
    output = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True).stdout
    assert read_statuses(tmp_path / "out") == {"empty.jpg": "error"}
    assert output.endswith("set()\n")

import json
import subprocess
import sys
from unittest.mock import Mock

import psutil
import pytest
from batch_helpers import (
    is_running,
    make_fault_environment,
    run_inline,
    start_command,
    wait_until,
    write_image,
)

from funduscope.batch.dask_executor import DaskExecutor
from funduscope.batch.jobs import Settings

pytest.importorskip("distributed")


@pytest.fixture
def start_dask(tmp_path):
    """Start Dask commands on the loopback interface, and kill them at teardown."""
    processes = []

    def start_process(*arguments, env=None):
        command = [sys.executable, "-m", "dask", *map(str, arguments)]
        command += ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        command += ["--scheduler-file", str(tmp_path / "scheduler.json")]
        processes.append(psutil.Popen(command, env=env, cwd=tmp_path, stderr=subprocess.DEVNULL))
        return processes[-1]

    yield start_process
    for process in processes:
        if process.poll() is None:
            process.kill()
        process.wait()


def test_summary_equals_the_local_one_after_a_worker_is_killed(start_dask, tmp_path, retina):
    input_directory, address_file = tmp_path / "in", tmp_path / "scheduler.json"
    for side, name in enumerate(["a.png", "hang.png", "z.png"], 520):
        write_image(input_directory / name, retina, side)
    (input_directory / "empty.jpg").write_bytes(b"")
    worker_arguments = "worker", "--nthreads", "1", "--no-nanny"
    start_dask("scheduler", "--port", "0")
    killed_worker = start_dask(
        *worker_arguments, env=make_fault_environment(tmp_path, HANG=tmp_path / "hanging")
    )
    wait_until(lambda: address_file.exists() and address_file.read_text().endswith("}"))
    address = json.loads(address_file.read_text())["address"]

    run = start_command(
        "analyze", input_directory, "-o", tmp_path / "cluster", "--scheduler", address
    )
    try:
        wait_until((tmp_path / "hanging").exists)
        start_dask(*worker_arguments)
        (worker_subprocess,) = killed_worker.children()
        killed_worker.kill()
        output, _ = run.communicate(timeout=300)
    finally:
        if run.poll() is None:
            run.kill()
    assert run.returncode == 1 and "3 ok, 0 ungradable, 1 failed" in output
    assert not is_running(worker_subprocess)
    run_inline([input_directory], tmp_path / "local")
    local, cluster = (tmp_path / name / "summary.csv" for name in ("local", "cluster"))
    assert cluster.read_bytes() == local.read_bytes()


def test_losing_the_last_worker_is_logged_once(monkeypatch, caplog):
    client = Mock(status="running")
    client.nthreads.side_effect = [{"worker": 2}, {}, {}]
    monkeypatch.setattr("distributed.Client", Mock(return_value=client))
    executor = DaskExecutor(Settings(), "tcp://127.0.0.1:1")
    assert [executor.get_worker_count() for _ in range(3)] == [2, 1, 1]
    assert caplog.text.count("No Dask worker is left") == 1

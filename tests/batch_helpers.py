"""Helpers for batch tests: small images, the command, an inline executor, fault injection."""

import csv
import os
import subprocess
import sys
import time
from concurrent.futures import Future

import cv2
import psutil
from PIL import Image

from funduscope.batch.grouping import GroupingOptions
from funduscope.batch.jobs import Settings
from funduscope.batch.run import run_batch

# Installed as `sitecustomize`, so that the faults occur in real worker processes.
_FAULT_INJECTION_SCRIPT = """
import errno, os, sys, time

def inject_fault(event, arguments):
    name = str(arguments[0]) if event == "open" else ""
    if name.endswith("crash.png"):
        os._exit(139)
    if name.endswith("hang.png") and "HANG" in os.environ:
        open(os.environ["HANG"], "w").close()
        time.sleep(600)
    if name.endswith(".partial") and os.environ.get("FULL_AT", "?") in name:
        raise OSError(errno.ENOSPC, "No space left on device")

sys.addaudithook(inject_fault)
"""


def write_image(path, retina, side=520):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(cv2.resize(retina, (side, side), interpolation=cv2.INTER_AREA)).save(path)
    return path


def read_csv_rows(output_directory, name="summary.csv"):
    with (output_directory / name).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def read_statuses(output_directory):
    return {row["image"]: row["status"] for row in read_csv_rows(output_directory)}


def make_fault_environment(directory, **variables):
    """Return an environment in which crash.png crashes, and HANG and FULL_AT inject faults."""
    (directory / "faults").mkdir(exist_ok=True)
    (directory / "faults" / "sitecustomize.py").write_text(_FAULT_INJECTION_SCRIPT)
    fault_variables = {name: str(value) for name, value in variables.items()}
    python_path = [str(directory / "faults"), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(python_path), **fault_variables}


def start_command(*arguments, **options):
    command = [sys.executable, "-m", "funduscope", *map(str, arguments)]
    return psutil.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )


def run_command(*arguments, **options):
    """Return the exit status, and standard output and error together."""
    process = start_command(*arguments, **options)
    output, _ = process.communicate(timeout=300)
    return process.returncode, output


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class InlineExecutor:
    """Runs tasks in this process, which saves each test the start of a worker."""

    def __init__(self, settings):
        self.settings = settings

    def start_workers(self, image_count):
        pass

    def get_worker_count(self):
        return 1

    def submit_task(self, task):
        future = Future()
        future.set_result(task(self.settings))
        return future

    def get_result(self, future):
        return future.result()

    def close(self):
        pass


def run_inline(paths, output_directory, grouping_options=None, **settings):
    executor = InlineExecutor(Settings(**settings))
    grouping_options = grouping_options or GroupingOptions()
    return run_batch(paths, output_directory, executor, grouping_options)

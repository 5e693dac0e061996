"""No interface reaches a network or writes ONNX Runtime's telemetry device ID."""

import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from PIL import Image

UNSHARE = ["unshare", "--map-root-user", "--net"]
SEARCH_PATH = os.pathsep.join([str(Path(sys.executable).parent), os.defpath, "/usr/sbin"])

LIBRARY_SCRIPT = "import funduscope; funduscope.analyze('eye.png')"
COMMAND_SCRIPT = """
import subprocess, sys
for arguments in ["analyze", "eye.png", "-o", "output"], ["report", "output"]:
    subprocess.run([sys.executable, "-m", "funduscope", *arguments], check=True)
"""
DASK_SCRIPT = """
import subprocess, sys
from distributed import LocalCluster
if __name__ == "__main__":
    with LocalCluster(n_workers=1, threads_per_worker=1, dashboard_address=None) as cluster:
        arguments = ["analyze", "eye.png", "-o", "output", "--scheduler", cluster.scheduler_address]
        subprocess.run([sys.executable, "-m", "funduscope", *arguments], check=True)
"""
TRAINING_SCRIPT = "import funduscope.methods.net.training.run"


@pytest.fixture(scope="module", autouse=True)
def require_network_namespace():
    if not (shutil.which("unshare") and shutil.which("ip", path=SEARCH_PATH)):
        pytest.skip("requires Linux with unshare and ip")
    if subprocess.run([*UNSHARE, "true"]).returncode:
        pytest.skip("this user cannot create a network namespace")


@pytest.mark.parametrize(
    ("script", "required_module"),
    [
        pytest.param(LIBRARY_SCRIPT, "funduscope", id="library"),
        pytest.param(COMMAND_SCRIPT, "funduscope", id="command"),
        pytest.param(DASK_SCRIPT, "distributed", id="dask"),
        pytest.param(TRAINING_SCRIPT, "torch", id="training"),
    ],
)
def test_no_network_access_and_no_device_id(script, required_module, retina, tmp_path):
    if not find_spec(required_module):
        pytest.skip(f"requires {required_module}")
    Image.fromarray(retina[::2, ::2]).save(tmp_path / "eye.png")
    (tmp_path / "script.py").write_text(script)
    home_directory = tmp_path / "home"
    home_directory.mkdir()
    # A minimal environment: ONNX Runtime sends nothing when it finds CI variables, and this
    # process has set ORT_DISABLE_TELEMETRY by importing the package.
    environment = {
        "HOME": str(home_directory),
        "PATH": SEARCH_PATH,
        "PYTHONPATH": os.environ.get("PYTHONPATH", ""),
    }
    probe_path = Path(__file__).with_name("offline_probe.py")
    command = [*UNSHARE, sys.executable, probe_path, "python script.py"]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True, timeout=300)
    assert list(home_directory.rglob("Microsoft")) == []

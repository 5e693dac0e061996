import itertools
import subprocess
import sys

import numpy as np
import psutil
import pytest
from batch_helpers import make_fault_environment, write_image

import funduscope


def test_results_come_in_order_and_equal_those_of_analyze(tmp_path, retina):
    image_path = write_image(tmp_path / "in" / "eye.png", retina)
    (missing, error), (path, analysis) = funduscope.analyze_many(["gone.jpg", image_path.parent])
    assert (missing, path) == ("gone.jpg", image_path)
    assert isinstance(error, funduscope.InputError)
    expected = funduscope.analyze(image_path)
    assert analysis.measurements == expected.measurements
    assert np.array_equal(analysis.masks["vessels"], expected.masks["vessels"])
    assert analysis.overlay().size == (520, 520)


def test_infinite_input_is_consumed_lazily_and_close_ends_the_workers():
    initial_children, numbers = set(psutil.Process().children()), itertools.count()
    results = funduscope.analyze_many((f"{number}.jpg" for number in numbers), jobs=1)
    assert next(results)[0] == "0.jpg"
    assert next(numbers) < 5
    results.close()
    assert set(psutil.Process().children()) <= initial_children


def test_a_script_needs_no_main_guard_and_survives_a_crash(tmp_path):
    (tmp_path / "crash.png").write_bytes(b"x")
    (tmp_path / "script.py").write_text(
        "import funduscope\nprint('begun')\n"
        "for path, error in funduscope.analyze_many(['crash.png', 'gone.png'], 1): print(error)"
    )
    output = subprocess.check_output(
        [sys.executable, "script.py"], cwd=tmp_path, env=make_fault_environment(tmp_path), text=True
    )
    begun, crashed, gone = output.splitlines()
    assert begun == "begun" and "crashed" in crashed and "cannot be opened" in gone


@pytest.mark.parametrize(
    "invalid_arguments", [{"jobs": 0}, {"pixel_size_mm": -1}, {"method": "magic"}]
)
def test_invalid_argument_raises_instead_of_failing_each_file(invalid_arguments):
    with pytest.raises(funduscope.InputError):
        next(funduscope.analyze_many(["a.jpg"], **invalid_arguments))

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage.color import rgb2hsv
from skimage.feature import graycomatrix, graycoprops

import funduscope
from funduscope.methods.isri import features
from funduscope.methods.isri.features import compute_features, split_colour_planes
from funduscope.methods.isri.grid import BoxGrid


def compute_reference_cooccurrence(box, levels, displacement):
    grey = (box.astype(int) * levels // 256).astype(np.uint8)
    matrices = [
        graycomatrix(grey, [distance], [angle], levels, symmetric=True, normed=True)
        for distance, angles in ((displacement, (0, 2)), (displacement * 2**0.5, (1, 3)))
        for angle in np.multiply(angles, np.pi / 4)
    ]
    matrix = np.mean(matrices, axis=0)
    names = {"Con": "contrast", "En": "ASM", "Cor": "correlation", "Var": "variance"}
    i, j = np.indices((levels, levels))
    return {
        name: graycoprops(matrix, skimage_name).item() for name, skimage_name in names.items()
    } | {
        "Ent": graycoprops(matrix, "entropy").item() / np.log(2),
        "Hom": (matrix[..., 0, 0] / (1 + abs(i - j))).sum(),  # scikit-image squares the difference
    }


def count_reference_cubes(box, side):
    count = len(box) // side
    cells = box[: count * side, : count * side].reshape(count, side, count, side).astype(int)
    cube = cells * len(box) // (256 * side)
    return cube.max(axis=(1, 3)) - cube.min(axis=(1, 3)) + 1


def compute_reference_fractal(box):
    sides = np.array([side for side in (2, 4, 8, 16, 32, 64, 128) if side <= len(box) / 2])
    counts = [count_reference_cubes(box, side).mean() * (len(box) / side) ** 2 for side in sides]
    cubes = count_reference_cubes(box, 4)
    return {
        "FD": np.polyfit(np.log(1 / sides), np.log(counts), 1)[0],
        "L": (cubes**2).mean() / cubes.mean() ** 2,
    }


def compute_reference_lbp(box):
    clockwise = [(0, 0), (0, 1), (0, 2), (1, 2), (2, 2), (2, 1), (2, 0), (1, 0)]
    interior_size = len(box) - 2
    codes = sum(
        (box[y : y + interior_size, x : x + interior_size] > box[1:-1, 1:-1]) * 2**bit
        for bit, (y, x) in enumerate(clockwise)
    )
    return np.histogram(codes, 10, (0, 256))[0] / interior_size**2


def assert_matches_reference(rgb, size, step, levels=8, displacement=1):
    actual = funduscope.box_features(
        rgb, size=size, step=step, levels=levels, displacement=displacement
    )
    assert len(actual) == 40
    rows, columns = ((side - size) // step + 1 for side in rgb.shape[:2])
    assert actual["LBPH"].shape == (rows, columns, 10)
    for channel, plane in split_colour_planes(rgb).items():
        for row, column in {(0, 0), (rows // 2, columns // 3), (rows - 1, columns - 1)}:
            box = plane[row * step :, column * step :][:size, :size]
            expected = {"Im": box.mean() / 255, "LBP": compute_reference_lbp(box)}
            expected |= compute_reference_cooccurrence(
                box, levels, displacement
            ) | compute_reference_fractal(box)
            for name, value in expected.items():
                assert actual[name + channel][row, column] == pytest.approx(value, abs=1e-8), name


@given(
    st.integers(8, 40),
    st.integers(1, 50),
    st.integers(2, 16),
    st.integers(1, 3),
    st.integers(0, 99),
)
def test_features_match_reference_on_noise(size, step, levels, displacement, seed):
    rng = np.random.default_rng(seed)
    rgb = rng.integers(256, size=(*rng.integers(size, 90, 2), 3), dtype=np.uint8)
    assert_matches_reference(rgb, size, step, levels, displacement)


def test_features_match_reference_on_photograph(retina):
    assert_matches_reference(retina[300:900, :700], 256, 15)


def test_non_contiguous_input_matches_reference(retina):
    assert_matches_reference(retina[700:600:-1, 400:200:-2, ::-1], 32, 9)


def test_uniform_box_has_no_texture():
    actual = funduscope.box_features(np.full((20, 20, 3), 255, np.uint8), size=20, step=1)
    expected = {"Im": 1, "Con": 0, "Ent": 0, "En": 1, "Hom": 1, "Cor": 1, "Var": 0, "FD": 2, "L": 1}
    assert {name: actual[name + "G"].item() for name in expected} == expected


def test_hue_matches_scikit_image(retina):
    crop = retina[600:664, 600:664]
    actual = funduscope.box_features(crop, size=64, step=1)["ImH"].item()
    assert actual == pytest.approx(rgb2hsv(crop)[..., 0].mean(), abs=0.003)


def test_extra_statistics_match_numpy(retina):
    plane = retina[500:600, 200:330, 1].copy()
    actual = compute_features({"G": plane}, ["MaxG", "MinG", "SdG", "MidG"], BoxGrid(24, 7))
    box = plane[21:45, 35:59] / 255
    expected = [box.max(), box.min(), box.std(), box[6:18, 6:18].mean() - box.mean()]
    assert [values[3, 5] for values in actual.values()] == pytest.approx(expected)


def test_result_is_independent_of_bands_and_threads(retina, monkeypatch):
    def compute_all_features(_=None):
        return funduscope.box_features(retina[500:700, 200:330], size=16, step=5)

    expected = compute_all_features()
    monkeypatch.setattr(features, "_BOXES_PER_BAND", 100)
    with ThreadPoolExecutor(3) as executor:
        for banded in executor.map(compute_all_features, range(3)):
            np.testing.assert_equal(banded, expected)


@pytest.mark.parametrize(
    ("shape", "dtype", "options", "message"),
    [
        ((40, 40), np.uint8, {}, "`rgb` must be uint8"),
        ((40, 40, 3), float, {}, "`rgb` must be uint8"),
        ((12, 40, 3), np.uint8, {}, "`size`.* 8 to 12, got 16"),
        ((4, 40, 3), np.uint8, {}, "at least 8 × 8"),
        ((40, 40, 3), np.uint8, {"size": 4}, "`size`.* got 4"),
        ((40, 40, 3), np.uint8, {"step": 0}, "`step`.* got 0"),
        ((40, 40, 3), np.uint8, {"step": 1.5}, "`step` must be an integer"),
        ((40, 40, 3), np.uint8, {"levels": 256}, "`levels`.* got 256"),
        ((40, 40, 3), np.uint8, {"displacement": 16}, "`displacement`.* got 16"),
    ],
)
def test_invalid_arguments_are_rejected(shape, dtype, options, message):
    with pytest.raises(funduscope.InputError, match=message):
        funduscope.box_features(np.zeros(shape, dtype), **{"size": 16, "step": 4} | options)

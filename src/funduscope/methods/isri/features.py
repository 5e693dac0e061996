"""The candidate features of the paper's Table 1, computed for all boxes of an image at once."""

from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import cv2
import numpy as np

from funduscope.core.errors import InputError
from funduscope.core.threads import get_thread_count
from funduscope.methods.isri import kernels
from funduscope.methods.isri.grid import BoxGrid

CHANNELS = ("R", "G", "B", "H")
STATISTICS = ("Im", "Con", "Ent", "En", "Hom", "Cor", "Var", "FD", "L", "LBP")
PAPER_FEATURES = tuple(statistic + channel for statistic in STATISTICS for channel in CHANNELS)
EXTRA_STATISTICS = ("Max", "Min", "Sd", "Mid", "Core")
# The fractal dimension needs two cell sizes, and the sums must fit in 64 bits.
MIN_BOX_SIZE, MAX_BOX_SIZE = 8, 8192
_MAX_LEVELS = 16
_BOXES_PER_BAND = 50_000  # bounds the memory of the co-occurrence matrices
_DIRECTIONS = np.array([(0, 1), (1, 0), (1, 1), (1, -1)])  # (dy, dx); the other four are symmetric
_LACUNARITY_POWER = 2  # cells of 2 ** 2 = 4 pixels

BoxFeatures = dict[str, np.ndarray]  # feature name -> one value or histogram per box


def box_features(
    rgb: np.ndarray, *, size: int, step: int, levels: int = 8, displacement: int = 1
) -> BoxFeatures:
    """Compute the 40 texture features of every `size` × `size` box in a uint8 (H, W, 3) image.

    Boxes are `step` apart and lie wholly inside: box (i, j) starts at row i × step and column
    j × step. A name is one of Im, Con, Ent, En, Hom, Cor, Var, FD, L and LBP, followed by the
    channel R, G, B or H. Each array is (rows, cols), and an LBP histogram (rows, cols, 10).
    Co-occurrence uses `levels` equal grey levels, `displacement` pixels apart.

    Raises `InputError` if `rgb` has another type or shape, or an argument is out of range.
    """
    rgb = np.asarray(rgb)
    if rgb.dtype != np.uint8 or rgb.ndim != 3 or rgb.shape[2] != 3:
        raise InputError(f"`rgb` must be uint8 of shape (H, W, 3), got {rgb.dtype} {rgb.shape}.")
    if min(rgb.shape[:2]) < MIN_BOX_SIZE:
        raise InputError(
            f"`rgb` must be at least {MIN_BOX_SIZE} × {MIN_BOX_SIZE}, got {rgb.shape[:2]}."
        )
    _validate_integer("size", size, MIN_BOX_SIZE, min(*rgb.shape[:2], MAX_BOX_SIZE))
    _validate_integer("step", step, 1, np.iinfo(np.int32).max)
    _validate_integer("levels", levels, 2, _MAX_LEVELS)
    _validate_integer("displacement", displacement, 1, size - 1)
    grid = BoxGrid(int(size), int(step))
    return compute_features(
        split_colour_planes(rgb), PAPER_FEATURES, grid, int(levels), int(displacement)
    )


def _validate_integer(name: str, value: int, minimum: int, maximum: int) -> None:
    if not (isinstance(value, int | np.integer) and minimum <= value <= maximum):
        raise InputError(f"`{name}` must be an integer from {minimum} to {maximum}, got {value!r}.")


def is_histogram_feature(name: str) -> bool:
    return name.startswith("LBP")


def split_colour_planes(rgb: np.ndarray) -> dict[str, np.ndarray]:
    """Return the uint8 R, G, B and H planes. The hue circle spans 0 to 255."""
    hue = cv2.extractChannel(cv2.cvtColor(rgb, cv2.COLOR_RGB2HSV_FULL), 0)
    return dict(zip(CHANNELS, [*cv2.split(rgb), hue], strict=True))


def compute_features(
    planes: Mapping[str, np.ndarray],
    names: Collection[str],
    grid: BoxGrid,
    levels: int = 8,
    displacement: int = 1,
) -> BoxFeatures:
    """Compute only the features in `names`. A name is a statistic followed by a key of `planes`."""
    cooccurrence_extractor = partial(_compute_cooccurrence_features, levels, displacement)
    extractors: dict[tuple[str, ...], Callable[[np.ndarray, BoxGrid], BoxFeatures]] = {
        ("Con", "Ent", "En", "Hom", "Cor", "Var"): cooccurrence_extractor,
        ("FD", "L"): _compute_fractal_features,
        ("LBP",): _compute_lbp_features,
        ("Im", "Mid", "Core"): _compute_mean_features,
        ("Sd",): _compute_deviation_features,
        ("Max", "Min"): _compute_extrema_features,
    }
    jobs = [
        (channel, extractor)
        for statistics, extractor in extractors.items()
        for channel in planes
        if any(statistic + channel in names for statistic in statistics)
    ]
    with ThreadPoolExecutor(get_thread_count()) as executor:
        results = executor.map(lambda job: _extract_in_bands(job[1], planes[job[0]], grid), jobs)
        features = {
            statistic + channel: values
            for (channel, _), result in zip(jobs, results, strict=True)
            for statistic, values in result.items()
        }
    return {name: features[name] for name in names}


def concatenate_features(parts: Sequence[BoxFeatures]) -> BoxFeatures:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _extract_in_bands(
    extractor: Callable[[np.ndarray, BoxGrid], BoxFeatures], plane: np.ndarray, grid: BoxGrid
) -> BoxFeatures:
    """Apply `extractor` to horizontal bands of `plane`, which bounds its memory."""
    rows, columns = grid.get_shape(plane)
    rows_per_band = max(_BOXES_PER_BAND // columns, grid.size // grid.step, 1)
    band_height = (rows_per_band - 1) * grid.step + grid.size
    tops = range(0, rows * grid.step, rows_per_band * grid.step)
    return concatenate_features([extractor(plane[top : top + band_height], grid) for top in tops])


def _compute_box_means(integral: np.ndarray, grid: BoxGrid, inset: int = 0) -> np.ndarray:
    """Return the mean of each box, shrunk by `inset` pixels per side, from an integral image."""
    rows, columns = grid.get_shape(integral[1:, 1:])

    def get_corners(dy: int, dx: int) -> np.ndarray:
        return integral[dy :: grid.step, dx :: grid.step][:rows, :columns]

    start, stop = inset, grid.size - inset
    total = (
        get_corners(stop, stop)
        - get_corners(start, stop)
        - get_corners(stop, start)
        + get_corners(start, start)
    )
    return total / (stop - start) ** 2


def _compute_mean_features(plane: np.ndarray, grid: BoxGrid) -> BoxFeatures:
    """Return Im (box mean), Mid (mean of the central half minus Im) and Core (central third)."""
    integral = cv2.integral(plane, sdepth=cv2.CV_64F)
    mean = _compute_box_means(integral, grid)
    middle, core = (_compute_box_means(integral, grid, grid.size // divisor) for divisor in (4, 3))
    return {"Im": mean / 255, "Mid": (middle - mean) / 255, "Core": core / 255}


def _compute_deviation_features(plane: np.ndarray, grid: BoxGrid) -> BoxFeatures:
    integral, square_integral = cv2.integral2(plane, sdepth=cv2.CV_64F, sqdepth=cv2.CV_64F)
    variance = _compute_box_means(square_integral, grid) - _compute_box_means(integral, grid) ** 2
    return {"Sd": np.sqrt(np.maximum(variance, 0)) / 255}


def _compute_extrema_features(plane: np.ndarray, grid: BoxGrid) -> BoxFeatures:
    def reduce_boxes(operation: np.ufunc) -> np.ndarray:
        values = plane
        for _ in range(2):  # separable: reduce along y and transpose, twice
            tops = range(0, len(values) - grid.size + 1, grid.step)
            values = np.stack([operation.reduce(values[top : top + grid.size]) for top in tops], 1)
        return values / 255

    return {"Max": reduce_boxes(np.maximum), "Min": reduce_boxes(np.minimum)}


def _compute_cooccurrence_features(
    levels: int, displacement: int, plane: np.ndarray, grid: BoxGrid
) -> BoxFeatures:
    """Return the statistics of the mean normalised co-occurrence matrix over eight directions."""
    quantized = cv2.LUT(plane, (np.arange(256) * levels // 256).astype(np.uint8))
    i, j = np.tril_indices(levels)
    counts = np.zeros((*grid.get_shape(plane), len(i)), np.int64)
    size, shifted_size = grid.size, grid.size - displacement
    # A diagonal direction has fewer pixel pairs; integer weights compensate exactly.
    for dy, dx in (displacement * _DIRECTIONS).tolist():
        codes = kernels.encode_pixel_pairs(quantized, dy, dx)
        weight = size if dy and dx else shifted_size
        kernels.accumulate_histograms(codes, size - dy, size - abs(dx), grid.step, weight, counts)
    pair_probabilities = counts / (4 * size * shifted_size**2)
    # An off-diagonal pair is divided between two symmetric matrix entries.
    matrix_entries = pair_probabilities / np.where(i == j, 1, 2)

    def compute_expectation(values: np.ndarray) -> np.ndarray:
        return np.einsum("...k,...k", pair_probabilities, values.astype(float, copy=False))

    contrast = compute_expectation((i - j) ** 2)
    mean, mean_square = compute_expectation((i + j) / 2), compute_expectation((i**2 + j**2) / 2)
    variance = np.maximum(mean_square - mean**2, 0)
    return {
        "Con": contrast,
        "Ent": 0 - compute_expectation(np.log2(np.maximum(matrix_entries, 1e-300))),  # never -0.0
        "En": compute_expectation(matrix_entries),
        "Hom": compute_expectation(1 / (1 + i - j)),
        "Cor": 1 - contrast / np.maximum(2 * variance, 1e-300),  # 1 in a uniform box
        "Var": variance,
    }


def _compute_fractal_features(plane: np.ndarray, grid: BoxGrid) -> BoxFeatures:
    """Return FD and L by differential box counting, with cells of 2, 4, 8, ... up to half a box."""
    powers = np.arange(1, grid.size.bit_length() - 1)
    maxima = minima = plane
    cube_sums = np.zeros((len(powers), *grid.get_shape(plane)), np.int64)
    square_sums = np.zeros_like(cube_sums[0])
    for power, output in zip(powers.tolist(), cube_sums, strict=True):
        maxima = _double_cell_size(np.maximum, maxima, power)
        minima = _double_cell_size(np.minimum, minima, power)
        kernels.accumulate_cube_counts(maxima, minima, grid.size, grid.step, power, False, output)
        if power == _LACUNARITY_POWER:
            kernels.accumulate_cube_counts(
                maxima, minima, grid.size, grid.step, power, True, square_sums
            )
    cell_counts = (grid.size >> powers) ** 2
    mean_cubes = cube_sums / cell_counts[:, None, None]
    # Least-squares slope. Using the mean count per cell corrects for the margin that cells leave.
    centred_powers = powers - powers.mean()
    slope = np.einsum("k,k...", centred_powers / (centred_powers**2).sum(), np.log2(mean_cubes))
    index = _LACUNARITY_POWER - 1
    return {"FD": 2 - slope, "L": square_sums / cell_counts[index] / mean_cubes[index] ** 2}


def _double_cell_size(operation: np.ufunc, extrema: np.ndarray, power: int) -> np.ndarray:
    """Return the sliding extrema of cells of side 2 ** `power`, given those of half that side."""
    offset = 1 << (power - 1)
    merged_rows = operation(extrema[:-offset], extrema[offset:])
    return operation(merged_rows[:, :-offset], merged_rows[:, offset:])


def _compute_lbp_features(plane: np.ndarray, grid: BoxGrid) -> BoxFeatures:
    counts = np.zeros((*grid.get_shape(plane), kernels.LBP_BIN_COUNT), np.int64)
    interior_size = grid.size - 2
    kernels.accumulate_histograms(
        kernels.compute_lbp_bins(plane), interior_size, interior_size, grid.step, 1, counts
    )
    return {"LBP": counts / interior_size**2}

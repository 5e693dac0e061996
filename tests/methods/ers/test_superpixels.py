import csv
import heapq
import math
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from skimage.measure import label

import funduscope
from funduscope import InputError, ers_superpixels
from funduscope.methods.ers import greedy, superpixels


def x_log_x(x):
    return x * math.log(x) if x > 1e-300 else 0.0


class ReferenceGreedy:
    """Reference implementation of Eq. 7 to 15: exact greedy selection with floats and a heap."""

    def __init__(self, image, n_segments, balance=0.08, sigma=2.0):
        height, width, channels = (image := np.atleast_3d(image).astype(float)).shape
        self.pixel_count, self.n_segments = height * width, n_segments
        self.edges = {}  # numbered as in the kernel
        for y, x in np.ndindex(height, width):
            for k, (dy, dx) in enumerate([(0, 1), (1, -1), (1, 0), (1, 1)]):
                if y + dy < height and 0 <= x + dx < width:
                    distance = np.abs(image[y, x] - image[y + dy, x + dx]).sum()
                    weight = math.exp(
                        -((distance * math.hypot(dy, dx) / sigma / channels) ** 2) / 2
                    )
                    pixel = y * width + x
                    self.edges[4 * pixel + k] = pixel, pixel + dy * width + dx, weight
        self.reset()
        max_gain = max(map(self.compute_entropy_gain, self.edges))
        self.gamma = balance * n_segments * max_gain / (math.log(2) * (1 - 2 / self.pixel_count))

    def reset(self):
        self.self_loops, self.labels = [0.0] * self.pixel_count, np.arange(self.pixel_count)
        self.sizes = [1] * self.pixel_count
        for a, b, weight in self.edges.values():
            self.self_loops[a] += weight
            self.self_loops[b] += weight

    def compute_entropy_gain(self, edge):
        *ends, weight = self.edges[edge]
        return sum(
            x_log_x(self.self_loops[pixel])
            - x_log_x(self.self_loops[pixel] - weight)
            - x_log_x(weight)
            for pixel in ends
        )

    def compute_gain(self, edge):
        a, b = (self.sizes[self.labels[pixel]] for pixel in self.edges[edge][:2])
        loss = (x_log_x(a + b) - x_log_x(a) - x_log_x(b)) / self.pixel_count
        return self.compute_entropy_gain(edge) - self.gamma * loss

    def add_edge(self, edge):
        gain, (a, b, weight) = self.compute_gain(edge), self.edges[edge]
        assert self.labels[a] != self.labels[b], "closes a cycle"
        self.sizes[self.labels[a]] += self.sizes[self.labels[b]]
        self.labels[self.labels == self.labels[b]] = self.labels[a]
        self.self_loops[a] -= weight
        self.self_loops[b] -= weight
        return gain

    def compute_objective(self, edges):
        """Return Eq. 8, minus the terms that are constant for a given K."""
        self.reset()
        return sum(map(self.add_edge, edges))

    def select_edges(self):
        self.reset()
        heap, selected_edges = sorted((-self.compute_gain(edge), edge) for edge in self.edges), []
        while len(selected_edges) < self.pixel_count - self.n_segments:
            _, edge = heapq.heappop(heap)
            if self.labels[self.edges[edge][0]] == self.labels[self.edges[edge][1]]:
                continue
            if heap and self.compute_gain(edge) < -heap[0][0]:
                heapq.heappush(heap, (-self.compute_gain(edge), edge))
            else:
                self.add_edge(edge)
                selected_edges.append(edge)
        return selected_edges


def record_kernel_edges(image, n_segments, monkeypatch):
    """Run the kernel one edge at a time, and recover each selected edge from the graph's state."""
    sweep, selected_edges = greedy.sweep_level, []

    def recording_sweep(graph, scales, level, start, stop, limit):
        for selected_count in range(limit):
            before = graph.levels.copy(), greedy.label_regions(graph.parent)
            if not sweep(graph, scales, level, start, stop, 1):
                return selected_count
            settled = np.flatnonzero((graph.levels == greedy.INACTIVE) & (before[0] == level))
            ends = settled // 4, settled // 4 + graph.offsets[settled % 4]
            selected_edges.append(int(settled[before[1][ends[0]] != before[1][ends[1]]][0]))
        return limit

    monkeypatch.setattr(greedy, "sweep_level", recording_sweep)
    ers_superpixels(image, n_segments)
    return selected_edges


@pytest.fixture
def images(retina):
    rng = np.random.default_rng(0)
    return {
        "grey": retina[500:564:2, 250:314:2, 1],
        "colour": retina[600:656:2, 300:372:2],
        "noise": rng.integers(0, 12, (30, 30), np.uint8),
        "flat": np.zeros((30, 30), np.uint8),
    }


@pytest.mark.parametrize("n_segments", [6, 40])
@pytest.mark.parametrize("name", ["grey", "colour", "noise", "flat"])
def test_kernel_objective_is_within_2_percent_of_exact_greedy(
    images, name, n_segments, monkeypatch
):
    reference = ReferenceGreedy(images[name], n_segments)
    selected_edges = record_kernel_edges(images[name], n_segments, monkeypatch)
    assert len(selected_edges) == reference.pixel_count - n_segments
    exact = reference.compute_objective(reference.select_edges())
    assert reference.compute_objective(selected_edges) >= exact - 0.02 * abs(exact)


@given(
    arrays(np.uint8, array_shapes(min_dims=2, max_dims=2, max_side=14)),
    st.floats(0, 1),
    st.sampled_from([0, 0.08, 5]),
    st.sampled_from([0.01, 2, 500]),
)
def test_there_are_exactly_k_connected_regions(image, fraction, balance, sigma):
    n_segments = 1 + int(fraction * (image.size - 1))
    labels = ers_superpixels(image, n_segments, balance=balance, sigma=sigma)
    assert np.unique(labels).tolist() == list(range(n_segments))
    assert label(labels + 1, connectivity=2).max() == n_segments


@pytest.mark.parametrize("n_segments", [1, 3, 500])
def test_threads_do_not_change_the_result(retina, n_segments):
    image, original_thread_count = retina[300:1100, 600:700], cv2.getNumThreads()
    try:
        cv2.setNumThreads(1)
        expected = ers_superpixels(image, n_segments)
        cv2.setNumThreads(3)
        with ThreadPoolExecutor(3) as executor:
            results = list(executor.map(ers_superpixels, [image] * 3, [n_segments] * 3))
    finally:
        cv2.setNumThreads(original_thread_count)
    assert label(expected + 1, connectivity=2).max() == n_segments
    assert all(np.array_equal(expected, result) for result in results)


def test_single_thread_setting_submits_no_tasks(retina, monkeypatch):
    monkeypatch.setattr(cv2, "getNumThreads", lambda: 1)
    monkeypatch.setattr(ThreadPoolExecutor, "submit", lambda *_: pytest.fail("used a thread"))
    assert ers_superpixels(retina[300:1100, 600:640, 1], 20).max() == 19


def test_colour_separates_regions_of_equal_brightness():
    image = np.zeros((20, 20, 3), np.uint8)
    image[:, :7, 0] = image[:, 7:, 2] = 100
    assert np.array_equal(ers_superpixels(image, 2), image[..., 2] > 0)


def test_higher_balance_reduces_size_variance(retina):
    image = retina[500:700, 250:450, 1]
    low, high = (np.bincount(ers_superpixels(image, 50, balance=b).ravel()) for b in (0.005, 1))
    assert high.std() < low.std() / 2


@pytest.mark.parametrize(
    "convert",
    [lambda a: a / 255, np.float32, np.int64, lambda a: a * np.uint16(257), np.asfortranarray],
)
def test_other_types_give_the_same_labels(images, convert):
    image = images["colour"]
    assert np.array_equal(ers_superpixels(convert(image), 9), ers_superpixels(image, 9))


@pytest.mark.parametrize(
    ("image", "arguments", "message"),
    [
        (np.zeros(9), {}, "shape"),
        (np.zeros((4, 4, 4)), {}, "alpha"),
        (np.zeros((0, 4)), {}, "pixels, got 0"),
        (np.broadcast_to(0, (superpixels.MAX_PIXELS, 2)), {}, "pixels"),
        (np.full((4, 4), np.nan), {}, "values"),
        (np.eye(4) * 4000, {}, "values"),
        (np.eye(4), {"n_segments": 17}, "1 to 16"),
        (np.eye(4), {"n_segments": 2.5}, "integer"),
        (np.eye(4), {"balance": -1}, "balance"),
        (np.eye(4), {"sigma": 0}, "sigma"),
    ],
)
def test_invalid_arguments_are_rejected(image, arguments, message):
    with pytest.raises(InputError, match=message):
        ers_superpixels(image, **{"n_segments": 2} | arguments)


def test_quality_matches_reference_implementation(data):
    directory = data / "ers-reference"
    cases = list(csv.DictReader((directory / "figures.csv").read_text().splitlines()))
    assert cases
    for case in cases:
        image, lesions = (
            cv2.imread(str(directory / f"{case['case']}_{part}.png"), cv2.IMREAD_GRAYSCALE)
            for part in ("input", "lesions")
        )
        labels = ers_superpixels(image, 2000).ravel()
        areas, lesion_areas = np.bincount(labels), np.bincount(labels, lesions.ravel() > 0)
        explained = (np.bincount(labels, image.ravel()) / areas)[labels].var() / image.var()
        order = np.argsort(-lesion_areas / areas)
        dice = (
            2 * lesion_areas[order].cumsum() / (areas[order].cumsum() + lesion_areas.sum())
        ).max()
        assert explained >= 0.985 * float(case["explained_variation"])
        assert dice >= 0.97 * float(case["achievable_dice"])


@pytest.mark.skipif(sys.platform != "linux", reason="moves the user's cache by XDG_CACHE_HOME")
def test_kernels_are_cached_when_the_package_cannot_be_written(tmp_path):
    package = tmp_path / "funduscope"
    ignored = shutil.ignore_patterns("__pycache__", "models")
    shutil.copytree(Path(funduscope.__file__).parent, package, ignore=ignored)
    (package / "methods/ers/__pycache__").touch()  # blocks the directory, even for the superuser
    script = (
        "import numpy; from funduscope.methods.ers.greedy import label_regions as kernel;"
        "kernel(numpy.int32([-1])); print(len(kernel.stats.cache_hits))"
    )

    def count_cache_hits(cache):
        environment = {
            "PYTHONPATH": str(tmp_path),
            "XDG_CACHE_HOME": str(cache),
            "NUMBA_CACHE_DIR": "",
        }
        return int(
            subprocess.check_output([sys.executable, "-c", script], env=os.environ | environment)
        )

    assert [count_cache_hits(tmp_path / "cache") for _ in range(2)] == [0, 1]
    # No cache directory is writable, and the kernel still runs.
    assert count_cache_hits(package / "methods/ers/__pycache__") == 0

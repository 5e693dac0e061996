"""Evaluate models on labelled data sets, and write evaluation.json and evaluation.html."""

import logging
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from funduscope.core.threads import map_in_threads
from funduscope.datasets.duplicates import DuplicatePair
from funduscope.datasets.samples import Sample
from funduscope.evaluation import output
from funduscope.evaluation.dataset_scores import DatasetScores
from funduscope.evaluation.html_report import render_evaluation_page
from funduscope.evaluation.model_spec import ModelSpec
from funduscope.evaluation.sample_selection import find_leaks
from funduscope.evaluation.scoring import ImageScore, score_sample
from funduscope.exporters.stored_results import ProgressTracker
from funduscope.pipeline import compute_model_hashes, load_model

_logger = logging.getLogger(__name__)


def evaluate_datasets(
    samples: Sequence[Sample],
    selected_samples: Sequence[Sample],
    model_specs: Sequence[ModelSpec],
    output_directory: Path | None,
    jobs: int | None,
    track_progress: ProgressTracker | None,
) -> dict[str, Any]:
    """Score each model on `selected_samples`, and return the content of evaluation.json.

    Args:
        samples: All samples of the data sets, which are searched for duplicates across splits.
        selected_samples: The samples to score.
        model_specs: The models to compare.
        output_directory: Receives evaluation.json and evaluation.html, if given.
        jobs: Images to analyse at a time; by default one for each core, up to 8.
        track_progress: Wraps the iterator of scored images; also receives its length.

    Raises:
        InputError: If a model cannot be loaded or `output_directory` is not writable.
    """
    # Fail before the analysis starts. An invalid model is a usage error, not a failed image.
    for spec in model_specs:
        load_model(spec.method, spec.model, spec.device)
    if output_directory:
        output.prepare_output_directory(
            output_directory, [output.JSON_FILENAME, output.HTML_FILENAME]
        )
    duplicates = find_leaks(samples, selected_samples)

    scored_samples: Iterable[tuple[Sample, list[ImageScore]]]
    scored_samples = score_samples(selected_samples, model_specs, jobs)
    if track_progress:
        scored_samples = track_progress(scored_samples, len(selected_samples))
    scores = _aggregate_scores(scored_samples, model_specs)
    evaluation = _build_document(scores, model_specs, duplicates)
    if output_directory:
        page = render_evaluation_page(evaluation, scores)
        output.write_evaluation(output_directory, evaluation, page)
    return evaluation


def has_failed_images(evaluation: Mapping[str, Any]) -> bool:
    """Return whether any model failed on any image of an evaluation.json document."""
    return any(
        row["status"] == "error"
        for results in evaluation["datasets"].values()
        for result in results.values()
        for row in result["photographs"]
    )


def score_samples(
    samples: Sequence[Sample], model_specs: Sequence[ModelSpec], thread_count: int | None
) -> Iterator[tuple[Sample, list[ImageScore]]]:
    """Yield each sample, in order, with its score for each of `model_specs`."""
    results = map_in_threads(partial(score_sample, model_specs=model_specs), samples, thread_count)
    for sample, name, scores in zip(samples, _get_image_names(samples), results, strict=True):
        for score in scores:
            score.row["image"] = name
        yield sample, scores


def _get_image_names(samples: Sequence[Sample]) -> list[str]:
    """Return paths relative to each data set's common directory; file names can repeat."""
    directories = defaultdict(set)
    for sample in samples:
        directories[sample.dataset].add(sample.image.absolute().parent)
    roots = {dataset: os.path.commonpath(paths) for dataset, paths in directories.items()}
    return [
        sample.image.absolute().relative_to(roots[sample.dataset]).as_posix() for sample in samples
    ]


def _aggregate_scores(
    scored_samples: Iterable[tuple[Sample, list[ImageScore]]], model_specs: Sequence[ModelSpec]
) -> dict[str, dict[str, DatasetScores]]:
    """Return the scores by data set name, then by model name."""
    scores: dict[str, dict[str, DatasetScores]] = defaultdict(lambda: defaultdict(DatasetScores))
    for sample, image_scores in scored_samples:
        for spec, score in zip(model_specs, image_scores, strict=True):
            scores[sample.dataset][spec.name].add(sample, score)
            if score.has_failed:
                _logger.warning(f"{spec.name} failed on {sample.image}: {score.row['reason']}")
    return scores


def _build_document(
    scores: Mapping[str, Mapping[str, DatasetScores]],
    model_specs: Sequence[ModelSpec],
    duplicates: Sequence[DuplicatePair],
) -> dict[str, Any]:
    return output.build_document_header() | {
        "models": {
            spec.name: compute_model_hashes(spec.method, spec.model) for spec in model_specs
        },
        "twins": [
            [
                {"image": str(sample.image), "split": sample.split}
                for sample in (duplicate.sample, duplicate.held_out)
            ]
            for duplicate in duplicates
        ],
        "datasets": {
            dataset: {name: model_scores.to_json() for name, model_scores in by_model.items()}
            for dataset, by_model in scores.items()
        },
    }

"""Write a trained model's directory, including its card and cross-validation plot."""

from collections import Counter
from pathlib import Path

from funduscope.datasets.credits import describe_licence, get_dataset_credit
from funduscope.datasets.samples import Sample
from funduscope.inference.model_store import CARD_FILE
from funduscope.methods.ers.features import PAPER_FEATURE_NAMES
from funduscope.methods.ers.training.examples import has_red_lesion_mask
from funduscope.methods.ers.training.plot import plot_trials
from funduscope.methods.ers.training.trainer import TrainingResult

PLOT_FILE = "cross_validation.png"

_CARD_TEMPLATE = """\
# Model for `ers`

Finds red lesions in colour fundus photographs with entropy rate superpixels and a multilayer
perceptron (Romero-Oraá et al., Entropy 21(4):417, 2019). For research use only.

    {command}

Seed {seed}.

## Data

| Data set | Photographs | Used as | Credit |
|---|---|---|---|
{data}

{licence}

## Classifier

About {candidate_count:,} candidates in a photograph. {features}

It has {trial.hidden_units} hidden units and a penalty of {trial.penalty:g}.
Cross-validated by photograph on balanced candidates, these give an accuracy of {trial.accuracy:.1%}
(sensitivity {trial.sensitivity:.1%}, specificity {trial.specificity:.1%}).

![Accuracy by hidden units and penalty]({plot})

## Validation

{metrics}

## Limits

- It looks for red lesions alone, and does not tell microaneurysms from hemorrhages.
- Pigment, dust, laser scars and knots of vessels can pass for lesions. Faint lesions, those that
  touch a vessel, and the middle of a very wide hemorrhage are often missed.
- On another camera or population, measure it with `funduscope evaluate` before relying on it.
"""


def write_model(result: TrainingResult, output_directory: Path, command: str, seed: int) -> None:
    result.model.save(output_directory)
    plot_trials(result.trials, result.selected_trial, output_directory / PLOT_FILE)
    image_counts = Counter(
        (sample.dataset, _describe_role(sample, result)) for sample in result.samples
    )
    card = _CARD_TEMPLATE.format(
        command=command,
        seed=seed,
        data="\n".join(
            f"| {dataset} | {count} | {role} | {get_dataset_credit(dataset)} |"
            for (dataset, role), count in image_counts.items()
        ),
        candidate_count=result.mean_candidate_count,
        features=_describe_features(result),
        licence=describe_licence(sample.dataset for sample in result.samples),
        trial=result.selected_trial,
        plot=PLOT_FILE,
        metrics=_format_metrics(result),
    )
    (output_directory / CARD_FILE).write_text(card, encoding="utf-8")


def _describe_role(sample: Sample, result: TrainingResult) -> str:
    if sample.has_dr is False or not has_red_lesion_mask(sample):
        return "healthy"
    return (
        "model-labelled lesion masks" if sample.image in result.model_labelled else "lesion masks"
    )


def _describe_features(result: TrainingResult) -> str:
    feature_names = result.model.classifier.feature_names
    if result.model.settings.beyond_paper:
        return f"It uses all {len(feature_names)} features."
    if feature_names == PAPER_FEATURE_NAMES:
        return "It uses the 16 features that the paper's Table 1 marks as selected."
    return f"FCBF selected: {', '.join(feature_names)}."


def _format_metrics(result: TrainingResult) -> str:
    if not result.metrics:
        return "Not measured: no photograph was set aside for validation."
    lines = ["| Metric | Value | Photographs |", "|---|---|---|"]
    lines += [
        f"| {metric.name} | {metric.value:.3f} | {metric.image_count} |"
        for metric in result.metrics
    ]
    lines += ["", "The thresholds were chosen on these photographs, so the values are optimistic."]
    return "\n".join(lines)

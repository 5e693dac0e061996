"""The model card."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from funduscope.datasets.credits import describe_licence, get_dataset_credit
from funduscope.datasets.samples import Sample
from funduscope.inference.model_store import CARD_FILE
from funduscope.methods.isri.model import IsriModel
from funduscope.methods.isri.training.learning_set import LearningSet
from funduscope.methods.isri.vessels import VESSEL_CARD_FILE

_CARD_TEMPLATE = """# A model for method `isri`

Preset `{preset}`. It was trained on boxes from:

{data}

{licence}

Made with seed {seed} by:

    {command}

| Region | Boxes in LS1 + LS2 | Features | LS2 accepted | Negatives accepted |
|---|---|---|---|---|
{rows}

Negatives are boxes known not to show the region. These rates are of the vote alone, on boxes that
took part in choosing the features, so new photographs will do worse: measure them with
`funduscope evaluate`. The vessel network has its own card, [{vessel_card}]({vessel_card}).
{spot_section}
## Limits

It does not look for microaneurysms, soft exudates or any other disease, so it never calls an eye
healthy. Drusen, soft exudates and reflections can pass as hard exudates, and pieces of vessel as
hemorrhages. Measure it on a camera that it did not learn from before you rely on it there. For
research use; not a medical device.
"""
_SPOT_SECTION = """
Each spot in an accepted tile must also pass two votes that were trained on the lesion masks;
`learning.html` lists their features.
"""


def format_dataset_list(samples: Iterable[Sample]) -> str:
    """Return a Markdown list of the data sets, with their image counts and credits."""
    counts = sorted(Counter(sample.dataset for sample in samples).items())
    return "\n".join(
        f"- {name}: {count} photographs ({get_dataset_credit(name)})" for name, count in counts
    )


def write_card(
    output_directory: Path,
    model: IsriModel,
    learning_sets: Mapping[str, LearningSet],
    samples: Sequence[Sample],
    command: str,
    seed: int,
) -> None:
    rows = [
        [
            region,
            f"{learning_set.ls1[region].box_count} + {learning_set.ls2[region].box_count}",
            ", ".join(model.classifiers[region].feature_names),
            *learning_set.format_acceptance_rates(region, model.classifiers[region]),
        ]
        for region, learning_set in learning_sets.items()
    ]
    card = _CARD_TEMPLATE.format(
        preset=model.settings.preset,
        data=format_dataset_list(samples),
        licence=describe_licence(sample.dataset for sample in samples),
        spot_section=_SPOT_SECTION if model.spot_classifiers else "",
        seed=seed,
        command=command,
        rows="\n".join(f"| {' | '.join(row)} |" for row in rows),
        vessel_card=VESSEL_CARD_FILE,
    )
    (output_directory / CARD_FILE).write_text(card, encoding="utf-8")

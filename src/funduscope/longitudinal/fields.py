"""Counting the lesions of one eye over several overlapping fields."""

from collections.abc import Iterable
from itertools import combinations

from funduscope.core.analysis import Analysis
from funduscope.core.layers import add_components
from funduscope.longitudinal.comparison import ensure_vessel_map
from funduscope.longitudinal.matching import AlignedLesions, find_counterparts
from funduscope.longitudinal.registration import register


def count_distinct_lesions(analyses: Iterable[Analysis]) -> dict[str, int] | None:
    """Count the lesions of one eye at one visit, each once however many fields show it.

    Returns:
        Layer name -> count, for the layers that all gradable `analyses` assess. `None` if none is
        gradable, or if registration cannot relate the fields that have lesions.
    """
    gradable = [analysis for analysis in analyses if analysis.quality.gradable]
    if not gradable:
        return None
    # The field with most lesions comes first, and decides the kind of those that it shows.
    gradable.sort(key=lambda analysis: -len(analysis.lesions))
    distinct = [set(analysis.lesions) for analysis in gradable]
    affected_indices = {index for index, lesions in enumerate(distinct) if lesions}
    if len(affected_indices) > 1:
        findings = [ensure_vessel_map(analysis) for analysis in gradable]
        components = [{index} for index in range(len(gradable))]
        for first, second in combinations(range(len(gradable)), 2):
            if registration := register(findings[first], findings[second]):
                union = components[first] | components[second]
                components = [union if group <= union else group for group in components]
                aligned = AlignedLesions.from_lesions(
                    gradable[first].lesions, gradable[second].lesions, registration
                )
                counterparts = find_counterparts(aligned.after, aligned.before, aligned.frame.shape)
                pairs = zip(aligned.after, counterparts, strict=True)
                distinct[second] -= {item.lesion for item, counterpart in pairs if counterpart}
        if not affected_indices <= components[0]:
            return None
    kinds = [lesion.kind for lesions in distinct for lesion in lesions]
    return {
        layer: sum(map(kinds.count, add_components([layer])))
        for layer in gradable[0].findings.lesion_layers
        if all(layer in analysis.findings.lesion_layers for analysis in gradable)
    }

"""The layer registry: the name, category, colour, DICOM concept and components of each layer."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from enum import Enum, auto
from typing import Final, NamedTuple

FIELD: Final = "field"
DISC: Final = "disc"
VESSELS: Final = "vessels"
ARTERIES: Final = "arteries"
VEINS: Final = "veins"
MICROANEURYSMS: Final = "microaneurysms"
HEMORRHAGES: Final = "hemorrhages"
HARD_EXUDATES: Final = "hard_exudates"
SOFT_EXUDATES: Final = "soft_exudates"
RED_LESIONS: Final = "red_lesions"

PRIVATE_CODING_SCHEME: Final = "99FUNDUSCOPE"  # DICOM reserves the prefix 99 for private schemes


class LayerCategory(Enum):
    FIELD_OF_VIEW = auto()
    ANATOMY = auto()
    LESION = auto()


class DicomConcept(NamedTuple):
    """A coded concept, in the argument order of `pydicom.sr.Code`."""

    value: str
    scheme: str
    meaning: str


@dataclass(frozen=True)
class Layer:
    """One registry entry.

    Attributes:
        name: Key in `Analysis.masks`, stem of the mask file and prefix of measurement columns.
        category: What the layer's mask shows.
        colour: RGB in overlays and on pages; `None` if the layer is never drawn.
        dicom_concept: Segmented property type; `None` if the layer is not exported to DICOM.
        components: Names of the layers whose union this layer is; empty for a primary layer.
    """

    name: str
    category: LayerCategory
    colour: tuple[int, int, int] | None = None
    dicom_concept: DicomConcept | None = None
    components: tuple[str, ...] = ()

    @property
    def label(self) -> str:
        """Lower-case display name, such as "hard exudates"."""
        return self.name.replace("_", " ")

    @property
    def singular_label(self) -> str:
        """Lower-case display name of one instance, such as "hard exudate"."""
        return re.sub("ies$", "y", self.label).removesuffix("s")


# The colours contrast with the orange fundus and differ in lightness or along the blue-yellow
# axis, so they stay distinct under red-green colour blindness. Concepts are standard where
# DICOM's royalty-free subset of SNOMED CT has one.
_ENTRIES = (
    Layer(FIELD, LayerCategory.FIELD_OF_VIEW),
    Layer(
        DISC,
        LayerCategory.ANATOMY,
        (200, 175, 255),
        DicomConcept("81016008", "SCT", "Optic nerve head"),
    ),
    Layer(
        VESSELS,
        LayerCategory.ANATOMY,
        (170, 170, 170),
        DicomConcept("59820001", "SCT", "Blood vessel"),
    ),
    Layer(
        ARTERIES, LayerCategory.ANATOMY, (255, 20, 90), DicomConcept("51114001", "SCT", "Artery")
    ),
    Layer(VEINS, LayerCategory.ANATOMY, (45, 0, 140), DicomConcept("29092000", "SCT", "Vein")),
    Layer(
        MICROANEURYSMS,
        LayerCategory.LESION,
        (90, 235, 255),
        DicomConcept("MA", PRIVATE_CODING_SCHEME, "Retinal microaneurysm"),
    ),
    Layer(
        HEMORRHAGES,
        LayerCategory.LESION,
        (30, 100, 255),
        DicomConcept("50960005", "SCT", "Hemorrhage"),
    ),
    Layer(
        HARD_EXUDATES,
        LayerCategory.LESION,
        (0, 135, 95),
        DicomConcept("EX", PRIVATE_CODING_SCHEME, "Hard exudate"),
    ),
    Layer(
        SOFT_EXUDATES,
        LayerCategory.LESION,
        (255, 255, 255),
        DicomConcept("SE", PRIVATE_CODING_SCHEME, "Soft exudate"),
    ),
    Layer(
        RED_LESIONS,
        LayerCategory.LESION,
        (30, 100, 255),
        DicomConcept("RL", PRIVATE_CODING_SCHEME, "Microaneurysm or hemorrhage"),
        components=(MICROANEURYSMS, HEMORRHAGES),
    ),
)

REGISTRY: Final = {layer.name: layer for layer in _ENTRIES}
LAYERS: Final = tuple(REGISTRY)
LESION_LAYERS: Final = tuple(
    layer.name for layer in _ENTRIES if layer.category is LayerCategory.LESION
)
LESION_KINDS: Final = tuple(name for name in LESION_LAYERS if not REGISTRY[name].components)
RED_KINDS: Final = REGISTRY[RED_LESIONS].components
LAYER_COLOURS: Final = {layer.name: layer.colour for layer in _ENTRIES if layer.colour}


def get_components(layer: str) -> tuple[str, ...]:
    """Return the layers whose union `layer` is; empty for a primary layer."""
    return REGISTRY[layer].components


def add_components(names: Collection[str]) -> tuple[str, ...]:
    """Return `names`, followed by the missing components of each composite layer among them."""
    components = (component for name in names for component in get_components(name))
    return tuple(dict.fromkeys([*names, *components]))


def add_composites(names: Collection[str]) -> tuple[str, ...]:
    """Return `names`, followed by each missing composite layer whose components are all in it."""
    composites = (
        layer.name for layer in _ENTRIES if layer.components and set(layer.components) <= set(names)
    )
    return tuple(dict.fromkeys([*names, *composites]))


def is_red_lesion(kind: str) -> bool:
    """Return whether `kind` is the red lesion layer or one of its components."""
    return kind == RED_LESIONS or kind in RED_KINDS

from pydicom.sr.codedict import codes

from funduscope.core import layers


def test_composites_are_added_only_when_all_components_are_present():
    assert layers.add_composites(["hemorrhages"]) == ("hemorrhages",)
    assert layers.add_composites(layers.LESION_KINDS) == layers.LESION_LAYERS
    assert layers.add_composites(layers.LESION_LAYERS) == layers.LESION_LAYERS


def test_components_are_added_once():
    names = layers.add_components(["hemorrhages", "red_lesions"])
    assert names == ("hemorrhages", "red_lesions", "microaneurysms")


def test_standard_concepts_match_the_dicom_dictionary():
    for name, code in (("disc", codes.SCT.OpticNerveHead), ("hemorrhages", codes.SCT.Hemorrhage)):
        assert layers.REGISTRY[name].dicom_concept == tuple(code)[:3]

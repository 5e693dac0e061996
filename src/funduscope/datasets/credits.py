"""Citations and licences of the public data sets, for model cards."""

from collections.abc import Iterable

_CREDITS = {
    "IDRiD": "Porwal, Pachade, Kokare et al., Data 3(3):25, 2018; CC BY 4.0",
    "HRF": "Budai et al., Int J Biomed Imaging, 2013; CC BY 4.0",
    "CHASE_DB1": "Fraz et al., IEEE TBME 59(9), 2012; CC BY 4.0",
    "FIVES": "Jin et al., Scientific Data 9:475, 2022; CC BY 4.0",
    "DeepDRiD": "Liu et al., Patterns, 2022; CC BY-SA 4.0",
    "SUSTech": "the SUSTech-SYSU data set, figshare 12570770; CC BY 4.0",
    "Paraguay": "Castillo Benítez et al., Zenodo 4647952; CC BY 4.0",
    "RFMiD2": "RFMiD 2.0, Zenodo 7505822; CC BY 4.0",
    "GRAPE": "the GRAPE data set; CC0 or CC BY 4.0",
}


def get_dataset_credit(dataset: str) -> str:
    """Return the credit for a data set name such as "IDRiD A"."""
    return _CREDITS.get(dataset.partition(" ")[0], "the user's own")


def describe_licence(datasets: Iterable[str]) -> str:
    """Return the terms on which weights that learnt from `datasets` may be shared."""
    if any("CC BY-SA" in get_dataset_credit(dataset) for dataset in datasets):
        return "Licence: CC BY-SA 4.0, because the weights learnt from data under that licence."
    return "Licence: keep the credits above when you share these weights."

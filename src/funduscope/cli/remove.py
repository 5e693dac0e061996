"""`funduscope remove`."""

from pathlib import Path
from typing import Annotated

import typer

from funduscope.core.errors import InputError


def remove(
    results: Annotated[
        Path, typer.Argument(exists=True, file_okay=False, help="A directory that `analyze` wrote.")
    ],
    images: Annotated[
        list[str] | None,
        typer.Argument(help="Names from summary.csv, or missing ones from eyes.csv."),
    ] = None,
    missing: Annotated[
        bool,
        typer.Option(
            "--missing", help="Remove every image whose file is absent or was never supplied."
        ),
    ] = False,
    patient: Annotated[
        str | None, typer.Option(metavar="ID", help="Limit IMAGES and --missing to this patient.")
    ] = None,
    identifiers: Annotated[
        bool,
        typer.Option("--identifiers", help="Erase all patient IDs, visits and DICOM attributes."),
    ] = False,
) -> None:
    """Remove images, with their results and reviews, from a cohort. No photograph is deleted."""
    from funduscope.batch.editing import erase_identifiers, remove_images
    from funduscope.batch.tables import check_table_paths, write_tables
    from funduscope.cohort import open_cohort
    from funduscope.longitudinal.output_files import remove_change_files

    if not (images or missing or identifiers):
        raise InputError("Give image names, --missing or --identifiers.")
    if patient and identifiers:
        raise InputError("--identifiers applies to the whole cohort. Omit --patient.")
    cohort = open_cohort(results)
    check_table_paths(cohort)
    if images or missing:
        removal = remove_images(cohort, images or [], include_missing=missing, patient=patient)
        print(
            f"Removed images: {len(removal.records)}. "
            f"Removed entries for missing images: {len(removal.missing_images)}."
        )
        if not missing and any(record.is_present for record in removal.records):
            print("Move their files out of the inputs, or the next `analyze` adds them again.")
    if identifiers:
        erase_identifiers(cohort)
        print("Erased the patient IDs, visits and DICOM attributes. File names are unchanged.")
    if remove_change_files(cohort.output_directory):
        print("Deleted the tables and pictures of `compare`. Run it again to update them.")
    write_tables(cohort)

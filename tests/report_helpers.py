"""Helpers for the tests of reports and letters."""

import shutil
import subprocess

import pytest


def read_pdf_text(pdf):
    """Return the text of `pdf`, with a form feed after each page."""
    if not shutil.which("pdftotext"):
        pytest.skip("Poppler is not installed")
    process = subprocess.run(["pdftotext", "-", "-"], input=pdf, capture_output=True, check=True)
    assert process.stderr == b""  # Poppler reports a malformed file here
    return process.stdout.decode()


def list_files(directory):
    paths = (path for path in directory.rglob("[!.]*") if path.is_file())
    return sorted(path.relative_to(directory).as_posix() for path in paths)

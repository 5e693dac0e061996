import contextlib
import shutil
import socket
import threading
from dataclasses import replace

import numpy as np
import pytest
import uvicorn
from api_helpers import Client
from batch_helpers import InlineExecutor
from browser_helpers import SMALLEST_WINDOW, TIMEOUT_MS, ReviewPage
from cohort_helpers import install_stub_pipeline, run_stub, write_manifest
from factories import LEFT_EYE, RIGHT_EYE, make_lesion
from PIL import Image
from review_helpers import (
    FAINT_EXUDATE,
    HEMORRHAGE,
    MICROANEURYSM,
    store_result,
    write_fundus_image,
)

from funduscope.batch.editing import refresh_row
from funduscope.batch.tables import write_tables
from funduscope.batch.uploads import UploadAnalyzer
from funduscope.cohort import Cohort
from funduscope.core.errors import InputError
from funduscope.corrections import load_reviewed
from funduscope.review import table_writer
from funduscope.review.app import create_app
from funduscope.review.service import ReviewService
from funduscope.storage import results

LESIONS = (MICROANEURYSM, HEMORRHAGE, FAINT_EXUDATE)
CANDIDATE = make_lesion("hemorrhages", 300, 500, 0.3, side=11)


def create_cohort(directory, eye_file, lesions_by_name, **grouping):
    """Create a cohort of distinct copies of `eye_file`, with synthetic results."""
    rgb = np.array(Image.open(eye_file))
    rgb[:32, :32] = 0  # The stub pipeline reads the first pixel.
    for index, name in enumerate(lesions_by_name):
        rgb[-16:, -16:] = 10 * index
        Image.fromarray(rgb).save(directory / name, quality=95)
    cohort = Cohort(directory / "out")
    with pytest.MonkeyPatch.context() as monkeypatch:
        install_stub_pipeline(monkeypatch)
        run_stub(
            [directory / name for name in lesions_by_name], cohort.output_directory, **grouping
        )
    for name, lesions in lesions_by_name.items():
        landmarks = LEFT_EYE if "_L" in name else RIGHT_EYE
        result_directory = cohort.get_result_directory(name)
        analysis = results.load(
            store_result(result_directory, directory / name, *lesions, landmarks=landmarks)
        )
        findings = replace(analysis.findings, candidates=(CANDIDATE,))
        results.save_result(replace(analysis, findings=findings), result_directory, ())
        refresh_row(cohort, name)
    write_tables(cohort)
    return cohort.output_directory


@pytest.fixture(scope="session")
def eye_file(retina, tmp_path_factory):
    path = tmp_path_factory.mktemp("photographs") / "eye.jpg"
    return write_fundus_image(path, retina, quality=95)


@pytest.fixture(scope="session")
def analysed_directory(eye_file, tmp_path_factory):
    lesions_by_name = {
        "eye.jpg": LESIONS,
        "mild.jpg": (MICROANEURYSM, FAINT_EXUDATE),
        "clear.jpg": (),
    }
    return create_cohort(tmp_path_factory.mktemp("analysed"), eye_file, lesions_by_name)


@pytest.fixture(scope="session")
def analysed_clinic_directory(eye_file, tmp_path_factory):
    directory = tmp_path_factory.mktemp("clinic")
    manifest = write_manifest(
        directory / "manifest.csv",
        *("n_R1.jpg,Núñez,right", "n_R2.jpg,Núñez,right", "n_L.jpg,Núñez,left"),
        *("m_R.jpg,Müller,right", "m_L.jpg,Müller,left"),
    )
    lesions_by_name = dict.fromkeys(["n_R2.jpg", "n_L.jpg", "m_R.jpg", "m_L.jpg"], ())
    return create_cohort(
        directory, eye_file, lesions_by_name | {"n_R1.jpg": LESIONS}, manifest=manifest
    )


@pytest.fixture
def output_directory(analysed_directory, tmp_path):
    """A cohort without patients: eye.jpg is referable, then come mild.jpg and clear.jpg."""
    return shutil.copytree(analysed_directory, tmp_path / "out")


@pytest.fixture
def clinic_directory(analysed_clinic_directory, tmp_path):
    """Two patients. Núñez has two fields of the right eye, of which the first is referable."""
    return shutil.copytree(analysed_clinic_directory, tmp_path / "clinic")


@pytest.fixture
def create_service(monkeypatch):
    """A function that creates a `ReviewService`, whose tables are written quickly, in-process."""
    monkeypatch.setattr(table_writer, "_DEBOUNCE_SECONDS", 0.05)
    monkeypatch.setattr(table_writer, "_MAX_RETRY_SECONDS", 0.1)
    monkeypatch.setattr(table_writer, "_write_in_subprocess", write_tables)
    services = []

    def create(directory):
        services.append(ReviewService(directory))
        return services[-1]

    yield create
    for service in services:
        with contextlib.suppress(InputError):
            service.close()


@pytest.fixture
def serve(create_service, monkeypatch):
    """A function that serves a directory from a thread, with a stub pipeline, and gives the URL."""
    install_stub_pipeline(monkeypatch)
    servers = []

    def serve(directory):
        service = create_service(directory)
        service.upload_analyzer = UploadAnalyzer(service.cohort, InlineExecutor)
        listener = socket.create_server(("127.0.0.1", 0))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        app = create_app(service, "token", "grader")
        servers.append(
            uvicorn.Server(uvicorn.Config(app, log_level="error", lifespan="off", ws="none"))
        )
        threading.Thread(target=servers[-1].run, args=[[listener]], daemon=True).start()
        return f"http://127.0.0.1:{listener.getsockname()[1]}/token/"

    yield serve
    for server in servers:
        server.should_exit = True


@pytest.fixture
def client(create_service, output_directory):
    return Client(create_service(output_directory))


@pytest.fixture
def clinic(create_service, clinic_directory):
    return Client(create_service(clinic_directory))


@pytest.fixture
def uploader(create_service, tmp_path, monkeypatch):
    install_stub_pipeline(monkeypatch)
    (tmp_path / "new").mkdir()
    service = create_service(tmp_path / "new")
    service.upload_analyzer = UploadAnalyzer(service.cohort, InlineExecutor)
    return Client(service)


@pytest.fixture
def open_page(browser):
    """A function that opens a tab. A script error or a request to another URL fails the test."""
    context = browser.new_context(viewport=SMALLEST_WINDOW, reduced_motion="reduce")
    context.set_default_timeout(TIMEOUT_MS)
    errors = []

    def open_page(url):
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error.stack))
        page.on(
            "request", lambda request: request.url.startswith(url) or errors.append(request.url)
        )
        return ReviewPage(page, url)

    yield open_page
    context.close()
    assert not errors


@pytest.fixture
def page(serve, open_page, output_directory):
    return open_page(serve(output_directory)).expect_image("eye.jpg")


@pytest.fixture
def clinic_page(serve, open_page, clinic_directory):
    return open_page(serve(clinic_directory)).expect_image("n_R1.jpg")


@pytest.fixture
def read_lesions(page, output_directory):
    """A function that returns (kind, confirmed) of each stored lesion, once the page has saved."""

    def read_lesions(image="eye.jpg"):
        page.wait_until_saved()
        analysis, _ = load_reviewed(output_directory / "images" / image)
        return [(lesion.kind, lesion.confirmed) for lesion in analysis.lesions]

    return read_lesions

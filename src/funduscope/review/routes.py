"""HTTP routes of the review server.

Large bodies are returned as `Response` objects: FastAPI's validation of a return value would cost
more than building it.
"""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse
from starlette.concurrency import run_in_threadpool

from funduscope.core import layers
from funduscope.core.errors import InputError
from funduscope.core.grading import REFERABLE_GRADE
from funduscope.core.notice import RESEARCH_NOTICE
from funduscope.core.summary import NAME_SEPARATOR
from funduscope.core.verdict import Sign, UngradableReason
from funduscope.io.templates import to_css_colour
from funduscope.review.alignment import render_previous_visit
from funduscope.review.box_training import get_box_size_fractions
from funduscope.review.commands import EditRequest
from funduscope.review.commands.base import StrictModel
from funduscope.review.downloads import DownloadKind, create_download
from funduscope.review.preferences import read_reviewer_name, write_reviewer_name
from funduscope.review.security import MAX_UPLOAD_BYTES, UPLOAD_PATH
from funduscope.review.serialization import serialize_findings, serialize_vessel_outlines
from funduscope.review.service import Reviewer, ReviewService
from funduscope.review.tiles import TILE_SIZE, DisplayMode
from funduscope.review.uploads import receive_upload

_JPEG = "image/jpeg"
_NO_SCRIPT_POLICY = (
    "default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'none'"
)

router = APIRouter()


class RemoveRequest(StrictModel):
    image: str
    patient: str | None = None  # Tells apart missing images of the same name.


class AssignRequest(StrictModel):
    image: str
    patient: str
    visit: str | None = None
    eye: Literal["left", "right"] | None = None


async def _get_service(request: Request) -> ReviewService:
    return request.app.state.service


def _get_reviewer(
    request: Request, reviewer: Annotated[str, Query(max_length=80)] = "", blind: bool = False
) -> Reviewer:
    settings = request.app.state
    directory = settings.service.cohort.output_directory
    name = reviewer.strip() or settings.reviewer or read_reviewer_name(directory)
    return Reviewer(name.replace(NAME_SEPARATOR, ", "), blind or settings.is_always_blind)


Service = Annotated[ReviewService, Depends(_get_service)]
CurrentReviewer = Annotated[Reviewer, Depends(_get_reviewer)]
TileIndex = Annotated[int, Query(ge=0)]


@router.get("/api/config")
def get_config(request: Request, reviewer: CurrentReviewer) -> dict[str, Any]:
    return {
        "reviewer": reviewer.name,
        "is_always_blind": request.app.state.is_always_blind,
        "notice": RESEARCH_NOTICE,
        "lesion_kinds": layers.LESION_KINDS,
        "referable_grade": REFERABLE_GRADE,
        "colours": {layer: to_css_colour(rgb) for layer, rgb in layers.LAYER_COLOURS.items()},
        "signs": {sign: {"label": sign.label, "abbreviation": sign.abbreviation} for sign in Sign},
        "ungradable_reasons": {reason: reason.label.capitalize() for reason in UngradableReason},
        "tile_size": TILE_SIZE,
        "max_upload_bytes": MAX_UPLOAD_BYTES,
        "box_size_fractions": get_box_size_fractions(),
    }


@router.post("/api/reviewer")
def post_reviewer(service: Service, reviewer: CurrentReviewer) -> None:
    write_reviewer_name(service.cohort.output_directory, reviewer.name)


@router.get("/api/worklist")
def get_worklist(service: Service, reviewer: CurrentReviewer) -> Response:
    return JSONResponse(service.get_worklist(reviewer))


@router.get("/api/visit")
def get_visit(
    service: Service, reviewer: CurrentReviewer, image: str, patient: str = ""
) -> Response:
    return JSONResponse(service.open_visit(image, reviewer, patient or None))


@router.post("/api/edit")
def post_edit(service: Service, reviewer: CurrentReviewer, request: EditRequest) -> Response:
    return JSONResponse(service.apply_edit(request, reviewer))


@router.get("/api/tables")
def get_table_status(service: Service) -> dict[str, Any]:
    writer = service.table_writer
    return {"is_pending": writer.is_pending, "error": writer.last_error}


@router.get("/api/vessels")
def get_vessels(service: Service, image: str) -> Response:
    return JSONResponse(serialize_vessel_outlines(service.get_result(image).automatic.findings))


@router.get("/api/preview")
def get_preview(service: Service, image: str, mode: DisplayMode) -> Response:
    return Response(service.render_preview(image, mode), media_type=_JPEG)


@router.get("/api/tile")
def get_tile(
    service: Service, image: str, mode: DisplayMode, column: TileIndex, row: TileIndex
) -> Response:
    content = service.get_result(image).renderer.render_tile(mode, column, row)
    return Response(content, media_type=_JPEG)


@router.get("/api/aligned")
def get_aligned_preview(service: Service, image: str, mode: DisplayMode) -> Response:
    return Response(render_previous_visit(service, image, mode), media_type=_JPEG)


@router.put(UPLOAD_PATH)
async def put_upload(service: Service, name: str, request: Request) -> dict[str, str | None]:
    upload = await receive_upload(service.cohort.output_directory, name, request.stream())
    return await run_in_threadpool(service.add_upload, upload)


@router.post("/api/assign")
def post_assignment(service: Service, request: AssignRequest) -> None:
    service.assign_image(request.image, request.patient, request.visit or None, request.eye)


@router.post("/api/remove")
def post_removal(service: Service, request: RemoveRequest) -> None:
    service.remove_image(request.image, request.patient)


@router.get("/api/download/{kind}")
def get_download(
    service: Service,
    reviewer: CurrentReviewer,
    kind: DownloadKind,
    image: str = "",
    patient: str = "",
) -> Response:
    if reviewer.is_blind:
        raise InputError("Downloads hold results, so they are not available in blind mode.")
    return create_download(service, kind, image, patient or None)


@router.get("/api/training")
def get_training_status(service: Service) -> dict[str, Any]:
    return service.trainer.get_status()


@router.post("/api/training")
def post_training(service: Service) -> dict[str, Any] | None:
    return service.trainer.train_model()


@router.get("/api/training/prediction")
def get_trained_prediction(service: Service, image: str) -> Response:
    findings = service.trainer.predict_findings(service.get_result(image).renderer.rgb)
    return JSONResponse(serialize_findings(findings))


@router.get("/training-report")
def get_training_report(service: Service) -> Response:
    headers = {"Content-Security-Policy": _NO_SCRIPT_POLICY}
    return HTMLResponse(service.trainer.read_report(), headers=headers)

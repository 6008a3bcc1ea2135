"""Scans, sheets and the recipe."""

import shutil
from typing import Annotated

from fastapi import APIRouter, Request
from pydantic import BaseModel, ConfigDict, Field
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import FormData, UploadFile

from parfocal.api.auth import Admin, Integration, OpenArchive, Viewer
from parfocal.api.limits import allow_body
from parfocal.archive import slides
from parfocal.archive.handle import Archive
from parfocal.archive.recipes import named_recipe
from parfocal.archive.scratch import scratch_folder
from parfocal.errors import InvalidInput
from parfocal.index import recipe_change
from parfocal.ingest.folders import scanning
from parfocal.jobs.views import JobView
from parfocal.metadata import editing
from parfocal.metadata.fields import Mpp
from parfocal.metadata.sheets import loading, reading
from parfocal.metadata.sheets.report import SheetReport

router = APIRouter(tags=["Archive"])

Line = Annotated[str, Field(min_length=1, max_length=4096, pattern=r"^[^\x00]*$")]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid")


class ScanRequest(_Strict):
    path: Line = Field(description="A folder under one of the server's archive roots.")
    mpp: Mpp = Field(None, description="Micrometres per pixel, for files that state no usable scale.")


class RecipeRequest(_Strict):
    recipe: Line = Field(description="A recipe's name, a hub id, or a model folder or recipe file on the server.")
    leave_out: bool = Field(False, description="Swap even if some slides cannot be read again.")


class SheetOptions(_Strict):
    column: list[Line] = Field([], description="Each as FIELD=HEADING.")
    keep: list[Line] = Field([], description="Headings of further columns to store. No other column is stored.")
    worksheet: Line | None = None
    dry_run: bool = False
    overwrite: bool = Field(False, description="Apply even values that were corrected since.")
    skip_bad_rows: bool = Field(False, description="Leave out conflicting and invalid rows instead of refusing all.")


class SheetForm(SheetOptions):
    file: bytes = Field(description="A CSV, TSV or Excel file.", json_schema_extra={"format": "binary"})
    labels: bytes = Field(
        b"", description="A table of diagnoses and their labels.", json_schema_extra={"format": "binary"}
    )


@router.post("/scans", status_code=202)
def scan_folder(_: Admin, archive: OpenArchive, request: ScanRequest) -> JobView:
    """Register the slides under a folder and queue their indexing. The job ends when they are registered."""
    return scanning.request_scan(archive, request.path, request.mpp)


@router.post("/slides/{slide_id}/confirm")
def confirm_metadata(_: Integration, archive: OpenArchive, slide_id: str) -> slides.SlideView:
    """State that the metadata is right, after the slide's file was replaced or its sources came into conflict."""
    with archive.write() as session:
        slide = slides.get_slide(session, slide_id)
        editing.confirm_metadata(session, slide)
        return slides.SlideView.of(slide)


# The body is read by hand because FastAPI would read it before checking the role.
_SHEET_BODY = {"required": True, "content": {"multipart/form-data": {"schema": SheetForm.model_json_schema()}}}


@router.post("/sheets", openapi_extra={"requestBody": _SHEET_BODY})
async def load_sheet(_: Integration, archive: OpenArchive, request: Request) -> SheetReport:
    """Load a metadata sheet, whole or not at all."""
    allow_body(request, "max_sheet_bytes")
    async with request.form(max_files=2) as form:
        files = {name: part for name in ("file", "labels") if isinstance(part := form.get(name), UploadFile)}
        if "file" not in files:
            raise InvalidInput("no_file", "Send the sheet in a part named `file`, as `curl -F file=@sheet.csv` does.")
        # A form sends its blank fields too.
        given = FormData([(name, value) for name, value in form.multi_items() if name not in files and value != ""])
        fields = {name: given.getlist(name) if name in ("column", "keep") else given[name] for name in given}
        return await run_in_threadpool(_load_sheet, archive, files, SheetOptions.model_validate(fields))


def _load_sheet(archive: Archive, files: dict[str, UploadFile], asked: SheetOptions) -> SheetReport:
    with scratch_folder(archive.settings.scratch) as folder:
        paths = {name: folder / name for name in files}
        for name, part in files.items():
            with paths[name].open("wb") as target:
                shutil.copyfileobj(part.file, target)
        options = reading.Options(asked.column, asked.keep, paths.get("labels"), asked.worksheet)
        sheet = reading.read_sheet(paths["file"], options, archive.settings)
    if not (asked.skip_bad_rows or asked.dry_run):
        sheet.refuse_faults()
    return loading.load_sheet(archive, sheet, dry_run=asked.dry_run, overwrite=asked.overwrite)


@router.get("/recipe")
def get_recipe(_: Viewer, archive: OpenArchive) -> recipe_change.Recipes:
    with archive.read() as session:
        return recipe_change.recipes(session)


@router.put("/recipe", status_code=202)
def set_recipe(_: Admin, archive: OpenArchive, request: RecipeRequest) -> recipe_change.Recipes:
    """Embed every slide again in the background. The old recipe answers searches until the new one takes over."""
    recipe = named_recipe(request.recipe)
    with archive.write() as session:
        return recipe_change.start_change(session, recipe, leave_out=request.leave_out)


@router.delete("/recipe/next")
def cancel_recipe_change(_: Admin, archive: OpenArchive) -> recipe_change.Recipes:
    """Stay with the current recipe, and remove what was embedded with the next."""
    with archive.write() as session:
        return recipe_change.abandon_change(session)

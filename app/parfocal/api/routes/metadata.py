"""Loading sheets, and confirming a slide's metadata."""

from fastapi import APIRouter, Request
from pydantic import Field
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import FormData, UploadFile

from parfocal.api.auth import Integration, OpenArchive
from parfocal.api.bodies import allow_body, read_by_hand, save_part
from parfocal.archive import slides
from parfocal.archive.handle import Archive
from parfocal.archive.scratch import scratch_folder
from parfocal.errors import InvalidInput
from parfocal.metadata import editing
from parfocal.metadata.sheets import loading, reading
from parfocal.metadata.sheets.report import SheetReport
from parfocal.text import Line
from parfocal.validation import StrictModel

router = APIRouter(tags=["Archive"])


class SheetOptions(StrictModel):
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


@router.post("/slides/{slide_id}/confirm")
def confirm_metadata(_: Integration, archive: OpenArchive, slide_id: str) -> slides.SlideView:
    """State that the metadata is right, after the slide's file was replaced or its sources came into conflict."""
    with archive.write() as session:
        slide = slides.get_slide(session, slide_id)
        editing.confirm_metadata(session, slide)
        return slides.SlideView.of(slide)


@router.post("/sheets", openapi_extra=read_by_hand({"multipart/form-data": {"schema": SheetForm.model_json_schema()}}))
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
        for name, part in files.items():
            save_part(part, folder / name)
        options = reading.Options(
            asked.column, asked.keep, folder / "labels" if "labels" in files else None, asked.worksheet
        )
        sheet = reading.read_sheet(folder / "file", options, archive.settings)
    if not (asked.skip_bad_rows or asked.dry_run):
        sheet.refuse_faults()
    return loading.load_sheet(archive, sheet, dry_run=asked.dry_run, overwrite=asked.overwrite)

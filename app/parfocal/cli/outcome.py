"""How `index` and `import-features` end: what became of every file, and the exit status."""

from collections.abc import Mapping, Sequence

import typer
from sqlalchemy import select

from parfocal.archive.contents import DUPLICATE
from parfocal.archive.handle import Archive
from parfocal.cli.output import counted, print_json, printable
from parfocal.db.base import Json
from parfocal.db.batches import batched
from parfocal.db.tables.slides import Slide
from parfocal.errors import ParfocalError
from parfocal.slides.discovery import Skipped


def finish_batch(
    archive: Archive,
    slide_keys: Sequence[int],
    skipped: Sequence[Skipped],
    as_json: bool,
    refused: Mapping[int, ParfocalError] | None = None,
    more: Json | None = None,
) -> None:
    slides: list[Json] = []
    duplicates: list[Json] = []
    columns = select(
        Slide.key, Slide.id, Slide.name, Slide.relative_path, Slide.status, Slide.error_code, Slide.error_message
    )
    with archive.read() as session:
        for batch in batched(dict.fromkeys(slide_keys)):
            for key, slide_id, name, path, status, code, message in session.execute(
                columns.where(Slide.key.in_(batch))
            ):
                if refused and key in refused:
                    code, message = refused[key].code, refused[key].message
                error = code and {"code": code, "message": message}
                slide: Json = {"id": slide_id, "name": name, "path": path, "status": status, "error": error}
                (duplicates if code == DUPLICATE else slides).append(slide)
    faulty = [slide for slide in slides if slide["status"] != "ready" or slide["error"]]
    ready = len(slides) - len(faulty)
    if as_json:
        passed_over = [{"path": str(each.path), "reason": each.reason} for each in skipped]
        print_json({"ready": ready, "slides": slides, "duplicates": duplicates, "skipped": passed_over, **(more or {})})
    else:
        for each in skipped:
            print(printable(f"Skipped {each.path}: {each.reason}"))
        for slide in duplicates:
            print(printable(f"{slide['path']} is a duplicate. {slide['error']['message']}"))
        for slide in faulty:
            error = slide["error"] or {"code": slide["status"], "message": "Its job did not finish."}
            print(printable(f"{slide['path'] or slide['name']} is not ready ({error['code']}): {error['message']}"))
        print(f"{ready:,} of {counted(len(slides), 'slide')} ready.")
    raise typer.Exit(1 if faulty else 0)

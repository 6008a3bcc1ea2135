"""How `index` and `import-features` end: what became of every file, and the exit status."""

from collections.abc import Mapping, Sequence
from itertools import islice

import typer
from sqlalchemy import select

from parfocal.archive.handle import Archive
from parfocal.cli.output import counted, print_json, printable
from parfocal.db.database import BATCH_ROWS
from parfocal.db.tables.slides import Slide
from parfocal.errors import ParfocalError
from parfocal.slides.discovery import Skipped


def finish_batch(
    archive: Archive,
    slide_keys: Sequence[int],
    skipped: Sequence[Skipped],
    as_json: bool,
    refused: Mapping[int, ParfocalError] | None = None,
) -> None:
    slides, keys = [], iter(dict.fromkeys(slide_keys))
    columns = select(Slide.key, Slide.id, Slide.name, Slide.status, Slide.error_code, Slide.error_message)
    with archive.read() as session:
        while batch := list(islice(keys, BATCH_ROWS)):
            for key, slide_id, name, status, code, message in session.execute(columns.where(Slide.key.in_(batch))):
                if refused and key in refused:
                    code, message = refused[key].code, refused[key].message
                error = code and {"code": code, "message": message}
                slides.append({"id": slide_id, "name": name, "status": status, "error": error})
    faulty = [slide for slide in slides if slide["status"] != "ready" or slide["error"]]
    if as_json:
        passed_over = [{"path": str(each.path), "reason": each.reason} for each in skipped]
        print_json({"ready": len(slides) - len(faulty), "slides": slides, "skipped": passed_over})
    else:
        for each in skipped:
            print(printable(f"Skipped {each.path}: {each.reason}"))
        for slide in faulty:
            error = slide["error"] or {"code": slide["status"], "message": "Its job did not finish."}
            print(printable(f"{slide['name']} is not indexed ({error['code']}): {error['message']}"))
        print(f"{len(slides) - len(faulty):,} of {counted(len(slides), 'slide')} ready.")
    raise typer.Exit(1 if faulty else 0)

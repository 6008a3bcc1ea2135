"""Finding the slide that someone names on the command line."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from parfocal.db.tables.slides import Root, Slide
from parfocal.errors import InvalidInput
from parfocal.file_names import stem_of
from parfocal.metadata.sheets.names import Place, keys_of, path_key, written_path


def find_slide(session: Session, text: str) -> Slide | None:
    """The slide with this id, name or end of a path, given with or without its extension."""

    def lies_there(slide: Slide) -> bool:
        root = session.get_one(Root, slide.root_id).path if slide.root_id else None
        return path_key(path) in keys_of(Place(slide.key, slide.name, root, slide.relative_path).path)

    path = written_path(text)
    name = path.rpartition("/")[2]
    named = session.scalars(select(Slide).where((Slide.id == text) | Slide.stem.in_({stem_of(text), stem_of(name)})))
    matches = [slide for slide in named.all() if text in (slide.id, slide.name) or lies_there(slide)]
    matches = [slide for slide in matches if slide.name in (text, name)] or matches
    matches = [slide for slide in matches if slide.duplicate_of_key is None] or matches
    if len(matches) > 1:
        choices = ", ".join(f"{slide.id} ({slide.relative_path})" for slide in matches[:5])
        raise InvalidInput(
            "ambiguous_name", f"{len(matches)} slides are named {text}. Give a path or an id: {choices}."
        )
    return matches[0] if matches else None

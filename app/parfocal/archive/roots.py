"""Roots: the folders that slides are recorded relative to."""

from collections.abc import Sequence
from pathlib import Path

from sqlalchemy import literal, select, update
from sqlalchemy.orm import Session

from parfocal.db.tables.slides import Root, Slide
from parfocal.errors import Forbidden, InvalidInput


def root_for(session: Session, folder: Path) -> Root:
    """The root that holds this resolved folder. A new one absorbs those inside it, so a file never has two rows."""
    roots = session.scalars(select(Root)).all()
    if outer := next((root for root in roots if folder.is_relative_to(root.path)), None):
        return outer
    outer = Root(path=str(folder))
    session.add(outer)
    session.flush()
    for inner in roots:
        if Path(inner.path).is_relative_to(folder):
            prefix = f"{Path(inner.path).relative_to(folder).as_posix()}/"
            moved = {"root_id": outer.id, "relative_path": literal(prefix) + Slide.relative_path}
            session.execute(update(Slide).where(Slide.root_id == inner.id).values(moved))
            session.delete(inner)
    return outer


def permitted(path: str | Path, archive_roots: Sequence[Path]) -> tuple[Path, Path]:
    """The configured root that a caller's path lies under, and that path, both with links and `..` resolved."""
    roots = [root.resolve() for root in archive_roots]
    try:
        candidates = [(root, (root / path).resolve()) for root in roots]
        inside = [(root, found) for root, found in candidates if found.is_relative_to(root)]
        existing = [(root, found) for root, found in inside if found.exists()]
    except (OSError, ValueError, RuntimeError):
        raise InvalidInput("bad_path", "This is not a usable path. Check its length and characters.") from None
    if not inside:
        raise Forbidden(
            "path_not_allowed",
            "This path is under no archive root. Upload the file, or add its folder to PARFOCAL_ARCHIVE_ROOTS.",
        )
    if not existing:
        raise InvalidInput("file_not_found", "No file has this path on the server. Check the path and the share.")
    if len({found for _, found in existing}) > 1:
        raise InvalidInput("ambiguous_path", "Several archive roots hold this path. Give the full path.")
    return existing[0]

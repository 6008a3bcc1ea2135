"""The other files that belong to a MIRAX, VMS or VMU slide."""

import re
from pathlib import Path, PureWindowsPath

from parfocal.errors import SlideError

_MOST_LIST_BYTES = 2**20
_FILE_ENTRY = re.compile(
    r"^\s*(?:ImageFile[^=\n]*|MapFile|OptimisationFile|MacroImage|INDEXFILE|FILE_\d+)\s*=\s*?(\S.*?)\s*$", re.MULTILINE
)


def listed_names(listing: Path) -> list[str]:
    """The file names in a .vms or .vmu file, or in a Slidedat.ini."""
    with listing.open("rb") as file:
        return _FILE_ENTRY.findall(file.read(_MOST_LIST_BYTES).decode(errors="surrogateescape"))


def require_local_companions(path: Path, vendor: str | None) -> None:
    """OpenSlide follows these lists anywhere, so an upload could otherwise show another patient's files."""
    if vendor not in ("mirax", "hamamatsu"):
        return
    listing = path.with_suffix("") / "Slidedat.ini" if vendor == "mirax" else path
    for name in listed_names(listing):
        if PureWindowsPath(name).name != name:
            raise SlideError("unreadable", "The slide refers to files outside its own folder. Export it again.")

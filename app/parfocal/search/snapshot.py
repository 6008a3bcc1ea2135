"""Named arrays in one checksummed file, which is replaced whole and mapped by every process that reads it.

The file is the arrays, then a JSON table of them, then the table's length and a digest of all that comes before.
"""

import json
import mmap
import os
import struct
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryFile
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64

from parfocal.search.columns import Columns

FILE_NAME = "index.snapshot"
_PARTIAL = ".partial"
_FORMAT = 2
_ALIGNMENT = 64
_BLOCK_BYTES = 1 << 20
_NUMBER = struct.Struct("<Q")


def spooled(pieces: Iterable[tuple[str, NDArray[Any]]], folder: Path) -> Columns:
    """Gathers pieces into columns on disk, in files that have no name and vanish with the arrays."""
    folder.mkdir(parents=True, exist_ok=True)
    spools: dict[str, tuple[IO[bytes], NDArray[Any]]] = {}
    with ExitStack() as files:
        for name, piece in pieces:
            if name not in spools:
                spools[name] = files.enter_context(TemporaryFile(dir=folder)), piece[:0].copy()
            spool, empty = spools[name]
            if piece.shape[1:] != empty.shape[1:]:
                raise ValueError(f"Rows of {name} have the shapes {empty.shape[1:]} and {piece.shape[1:]}.")
            spool.write(piece.data)
            spool.flush()
        return {
            name: np.frombuffer(_mapped(spool), empty.dtype).reshape(-1, *empty.shape[1:]) if spool.tell() else empty
            for name, (spool, empty) in spools.items()
        }


def write(folder: Path, arrays: Columns, notes: Mapping[str, Any]) -> Columns:
    """Replaces the folder's snapshot, and returns the same arrays mapped from it."""
    digest = xxh3_64()
    with NamedTemporaryFile(dir=folder, suffix=_PARTIAL, delete=False) as file:

        def append(data: bytes | memoryview) -> None:
            digest.update(data)
            file.write(data)

        try:
            table = {}
            for name, array in arrays.items():
                append(bytes(-file.tell() % _ALIGNMENT))
                table[name] = (file.tell(), array.dtype.str, array.shape)
                append(np.ascontiguousarray(array).data)
            contents = json.dumps({"format": _FORMAT, "arrays": table, "notes": notes}).encode()
            append(contents + _NUMBER.pack(len(contents)))
            file.write(digest.digest())
            file.flush()
            # No fsync: a snapshot torn by a power cut fails its digest and is built again.
            Path(file.name).replace(folder / FILE_NAME)
        finally:
            Path(file.name).unlink(missing_ok=True)
        return _arrays(file, table)


def remove_partial(folder: Path) -> None:
    """Clears what a killed writer left. The caller must know that none is at work."""
    for path in folder.glob(f"*{_PARTIAL}"):
        path.unlink()


def read(folder: Path) -> tuple[Columns, dict[str, Any]] | None:
    """The arrays and notes, or None when the snapshot is missing or any byte of it is wrong."""
    try:
        with (folder / FILE_NAME).open("rb") as file:
            if not _intact(file):
                return None
            file.seek(-2 * _NUMBER.size, os.SEEK_END)
            (length,) = _NUMBER.unpack(file.read(_NUMBER.size))
            file.seek(-_NUMBER.size - length, os.SEEK_CUR)
            contents = json.loads(file.read(length))
            return (_arrays(file, contents["arrays"]), contents["notes"]) if contents["format"] == _FORMAT else None
    except OSError:
        return None


def _intact(file: IO[bytes]) -> bool:
    digest = xxh3_64()
    size = os.fstat(file.fileno()).st_size - digest.digest_size
    for start in range(0, size, _BLOCK_BYTES):
        digest.update(file.read(min(_BLOCK_BYTES, size - start)))
    return file.read() == digest.digest()


def _mapped(file: IO[bytes]) -> mmap.mmap:
    return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def _arrays(file: IO[bytes], table: Mapping[str, tuple[int, str, tuple[int, ...]]]) -> Columns:
    pages = _mapped(file)
    return {name: np.ndarray(shape, dtype, pages, offset) for name, (offset, dtype, shape) in table.items()}

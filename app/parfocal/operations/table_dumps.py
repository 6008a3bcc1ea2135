"""Any table as a stream of bytes that either database can load.

A row is one line, a JSON list of its values. A binary value stands there as its length, and its bytes follow the line.
"""

from collections.abc import Callable, Iterator
from datetime import datetime
from typing import IO, Any

import orjson
from sqlalchemy import Connection, LargeBinary, Table, func, insert, select, update

from parfocal.db.base import UtcTime
from parfocal.db.database import BATCH_ROWS

_BINARY_ROWS_AT_ONCE = 16
_BATCH_BYTES = 8 * 1024**2


def dump_table(connection: Connection, table: Table, stream: IO[bytes], advance: Callable[[int], object]) -> None:
    binary = [isinstance(column.type, LargeBinary) for column in table.columns]
    at_once = _BINARY_ROWS_AT_ONCE if any(binary) else BATCH_ROWS
    stream.write(orjson.dumps([str(column.name) for column in table.columns]) + b"\n")
    for rows in connection.execute(select(table).execution_options(yield_per=at_once)).partitions():
        pieces = []
        for row in rows:
            line = [len(value) if isinstance(value, bytes) else value for value in row]
            pieces += [orjson.dumps(line), b"\n", *(value for value in row if isinstance(value, bytes))]
        advance(stream.write(b"".join(pieces)))


def load_table(connection: Connection, table: Table, stream: IO[bytes], advance: Callable[[int], object]) -> None:
    # A row may refer to a later one of its own table, so such references are filled in last.
    inward = [str(key.parent.name) for key in table.foreign_keys if key.column.table is table]
    references = []
    for rows, size_bytes in _batches(table, stream):
        for row in rows:
            if values := {name: row[name] for name in inward if row[name] is not None}:
                references.append(({column.name: row[column.name] for column in table.primary_key}, values))
                row.update(dict.fromkeys(values))
        connection.execute(insert(table), rows)
        advance(size_bytes)
    for key, values in references:
        connection.execute(update(table).filter_by(**key).values(values))
    if connection.dialect.name == "postgresql" and (serial := table.autoincrement_column) is not None:
        sequence = func.pg_get_serial_sequence(table.name, serial.name)
        connection.execute(select(func.setval(sequence, func.coalesce(func.max(serial), 0) + 1, False)))


def _batches(table: Table, stream: IO[bytes]) -> Iterator[tuple[list[dict[str, Any]], int]]:
    names = orjson.loads(stream.readline())
    binary = [name for name in names if isinstance(table.columns[name].type, LargeBinary)]
    times = [name for name in names if isinstance(table.columns[name].type, UtcTime)]
    rows: list[dict[str, Any]] = []
    size_bytes = 0
    while line := stream.readline():
        row = dict(zip(names, orjson.loads(line), strict=True))
        size_bytes += len(line) + sum(row[name] or 0 for name in binary)
        row |= {name: stream.read(row[name]) for name in binary if row[name] is not None}
        row |= {name: datetime.fromisoformat(row[name]) for name in times if row[name] is not None}
        rows.append(row)
        if len(rows) == BATCH_ROWS or size_bytes > _BATCH_BYTES:
            yield rows, size_bytes
            rows, size_bytes = [], 0
    if rows:
        yield rows, size_bytes

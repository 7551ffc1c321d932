"""The Parquet tables of an output directory, and their checksums."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

lazy import pandas as pd
lazy import pyarrow as pa
lazy import pyarrow.parquet as pq

CHECKSUM_FILE = "tables.sha256"  # in the format of sha256sum


def write_table(batches: Iterable[pd.DataFrame], path: Path) -> None:
    """Write one or more `batches` with the same columns to `path`, holding one in memory at a time."""
    tables = (pa.Table.from_pandas(batch, preserve_index=False) for batch in batches)
    first = next(tables)
    non_float_columns = [field.name for field in first.schema if not pa.types.is_floating(field.type)]
    with pq.ParquetWriter(path, first.schema, use_dictionary=non_float_columns) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)
    with path.with_name(CHECKSUM_FILE).open("ab") as checksums:
        checksums.write(_format_checksum_line(path))


def read_table(path: Path) -> pd.DataFrame:
    """Read the table at `path`. A directory without CHECKSUM_FILE, as older versions wrote it, is not verified.

    Raises:
        ValueError: The file does not match its checksum, or is not valid Parquet.
    """
    checksums = path.with_name(CHECKSUM_FILE)
    if checksums.exists() and _format_checksum_line(path) not in checksums.read_bytes():
        raise ValueError(f"it does not match its checksum in {CHECKSUM_FILE}.")
    return pd.read_parquet(path)


def _format_checksum_line(path: Path) -> bytes:
    with path.open("rb") as file:
        return f"{hashlib.file_digest(file, 'sha256').hexdigest()}  {path.name}\n".encode()

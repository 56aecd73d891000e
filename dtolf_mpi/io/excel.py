"""Spreadsheets, through calamine. A sheet is converted to CSV text and held whole in memory."""

import csv
import io
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from dtolf_mpi.errors import Answer, InputError, Question, unreadable
from dtolf_mpi.io.csv.layout import Layout, find_layout
from dtolf_mpi.io.csv.reader import CsvReader
from dtolf_mpi.io.libraries import optional
from dtolf_mpi.io.notation import is_value
from dtolf_mpi.io.reader import HEAD_ROWS, Hints
from dtolf_mpi.io.text import TextFile


class _Sheet(TextFile):
    def __init__(self, path: Path, wanted: str | None) -> None:
        calamine = optional("python_calamine", f"reading {path}")
        try:
            with calamine.CalamineWorkbook.from_path(str(path)) as workbook:
                self.name = _choose(path, workbook, wanted)
                self._text = _as_csv(_load(workbook, self.name))
        except (OSError, calamine.CalamineError) as error:
            raise unreadable(path, error) from None
        self.path, self.size = path, len(self._text)

    @property
    def is_seekable(self) -> bool:
        return True

    @contextmanager
    def opened(self, offset: int = 0) -> Iterator[Any]:
        with io.BytesIO(self._text) as stream:
            stream.seek(offset)
            yield stream


class ExcelReader(CsvReader):
    def open_file(self, path: Path, hints: Hints) -> TextFile:
        sheet = _Sheet(path, hints.dataset)
        self._sheet_name = sheet.name
        return sheet

    def find_layout(self) -> Layout:
        return find_layout(self.file, self._hints._replace(decimal="."), ",")

    def describe(self) -> dict[str, str]:
        line = self.layout.header_line
        header = f"header in row {line}" if line else "no header"
        return {"format": f"spreadsheet; sheet {self._sheet_name!r}, {header}"}


def _load(workbook: Any, name: str) -> Any:
    return workbook.get_sheet_by_name(name, load_merged_cells=False)


def _has_numbers(sheet: Any) -> bool:
    """Return whether a sheet's first rows hold a number, so that sheets of notes are skipped."""
    rows = islice(sheet.iter_rows(), HEAD_ROWS) if sheet.height else ()
    return any(is_value(str(cell)) for row in rows for cell in row)


def _choose(path: Path, workbook: Any, wanted: str | None) -> str:
    names = workbook.sheet_names
    if wanted in names:
        return str(wanted)
    if len(names) > 1:
        names = [name for name in names if _has_numbers(_load(workbook, name))]
    if not names:
        raise InputError(f"{path} has no sheet with numbers")
    if len(names) > 1 or wanted:
        finding = f"no sheet {wanted!r}" if wanted else "several sheets"
        raise Question(f"{path} has {finding}", *(Answer({"dataset": name}) for name in names))
    return names[0]


def _as_csv(sheet: Any) -> bytes:
    """Return a sheet as CSV. Row n becomes line n, so that messages and `--header` can name it."""
    data = io.BytesIO()
    with io.TextIOWrapper(data, "utf-8", newline="", write_through=True) as text:
        rows = sheet.iter_rows() if sheet.height else ()
        csv.writer(text, lineterminator="\n").writerows(map(_spelled, row) for row in rows)
        return data.getvalue()


def _spelled(cell: object) -> object:
    """Turn a whole float into an int, since a sheet stores integers, such as ids, as floats."""
    return int(cell) if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e15 else cell

"""Reads a user's rows from JSONL, a JSON list, CSV, TSV, an Excel workbook or parquet."""

import csv
import io
import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, TypeAdapter, ValidationError

from ratchet.common.errors import RatchetError
from ratchet.storage.files import Model, first_problem, placed_records, read_json, read_records, read_text

SPREADSHEET_SUFFIXES = (".csv", ".tsv", ".xlsx")
TABLE_SUFFIXES = (".jsonl", ".ndjson", ".json", *SPREADSHEET_SUFFIXES)
ROW_SUFFIXES = (*TABLE_SUFFIXES, ".parquet")
_Line = tuple[str, Sequence[Any]]
"""The place of a spreadsheet's row, as a message gives it, and the row's cells. An empty cell is an empty string."""


def read_table(path: Path, model: type[Model], contents: str = "rows") -> list[Model]:
    """The names of columns are read without regard to case, or to spaces around them."""
    if (suffix := path.suffix.lower()) not in TABLE_SUFFIXES:
        raise RatchetError(f"{path}: Ratchet reads rows from files that end in {', '.join(TABLE_SUFFIXES)}.")
    rows: list[Model] = []
    if suffix in (".jsonl", ".ndjson"):
        rows += read_records(path, TypeAdapter(Annotated[Any, AfterValidator(partial(_checked, model))]))
    else:
        for place, row in _listed_rows(path) if suffix == ".json" else _filled_cells(path):
            try:
                rows.append(_checked(model, row))
            except ValueError as error:
                raise RatchetError(f"{path}, {place}: {error}.") from error
    if not rows:
        raise RatchetError(f"{path} holds no {contents}.")
    return rows


def read_rows(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each row as it is, after its place. A file whose name does not say what it is must be JSONL or JSON."""
    suffix = path.suffix.lower()
    read = _parquet_rows if suffix == ".parquet" else _spreadsheet_rows if suffix in SPREADSHEET_SUFFIXES else None
    for place, row in (read or placed_records)(path):
        if not isinstance(row, dict):
            raise RatchetError(f"{path}, {place}: a row must be an object with named fields.")
        yield place, row


def _parquet_rows(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    from pyarrow import ArrowException, parquet

    try:
        with parquet.ParquetFile(path) as file:
            rows = (row for batch in file.iter_batches(4096) for row in batch.to_pylist())
            yield from ((f"row {number}", without_null_fields(row)) for number, row in enumerate(rows, start=1))
    except (ArrowException, OSError) as error:
        raise RatchetError(f"{path} cannot be read as parquet: {error}") from error


def without_null_fields(row: dict[str, Any]) -> dict[str, Any]:
    """Arrow gives every object within a column all the keys that any of them has, with null where it had none."""

    def cleaned(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: cleaned(part) for key, part in value.items() if part is not None}
        return list(map(cleaned, value)) if isinstance(value, list) else value

    return {column: cleaned(value) for column, value in row.items()}


def column_names(spreadsheet: Path) -> list[str]:
    """The header of a CSV, TSV or Excel file, in lower case."""
    return _names(next(_filled_lines(spreadsheet), ("", ()))[1])


def _checked(model: type[Model], row: object) -> Model:
    if not isinstance(row, dict):
        raise ValueError("a row must be an object with named fields")
    try:
        return model.model_validate({key.strip().lower(): value for key, value in row.items()})
    except ValidationError as error:
        # A title above the header shows only as columns that are missing.
        has = f". It has the columns {list(row)[:10]}" if error.errors()[0]["type"] == "missing" else ""
        raise ValueError(first_problem(error, model.model_fields) + has) from error


def _listed_rows(path: Path) -> Iterator[tuple[str, Any]]:
    if not isinstance(rows := read_json(path), list):
        raise RatchetError(f"{path} must hold a list of rows.")
    return ((f"row {number}", row) for number, row in enumerate(rows, start=1))


def _filled_cells(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    return ((place, {name: cell for name, cell in row.items() if cell}) for place, row in _spreadsheet_rows(path))


def _spreadsheet_rows(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    lines = _filled_lines(path)
    _, header = next(lines, ("", ()))
    names = _names(header)
    if repeated := [name for name in names if names.count(name) > 1]:
        raise RatchetError(f"{path}: two columns are called {repeated[0]!r}.")
    for place, cells in lines:
        yield place, {str(name): cell for name, cell in zip_longest(header, cells, fillvalue="") if str(name).strip()}


def _names(cells: Sequence[Any]) -> list[str]:
    return [name for cell in cells if (name := str(cell).strip().lower())]


def _filled_lines(path: Path) -> Iterator[_Line]:
    return _workbook_lines(path) if path.suffix.lower() == ".xlsx" else _text_lines(path)


def _text_lines(path: Path) -> Iterator[_Line]:
    # A first line such as `sep=;` is a hint for Excel. It is blanked, so that the other lines keep their numbers.
    text, width = re.sub(r"\Asep=.$", "", read_text(path), flags=re.MULTILINE), 0
    # Spreadsheets separate cells by semicolons in the many countries that write decimals with a comma.
    delimiter = max(",;\t", key=text.lstrip().partition("\n")[0].count)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for cells in filter(_names, reader):
            width = width or len(cells)
            if _names(cells[width:]):
                raise RatchetError(
                    f"{path}, line {reader.line_num}: it has more cells than the header. The header must be the "
                    f"first line, and a cell that contains {delimiter!r} needs quotes around it."
                )
            yield f"line {reader.line_num}", cells
    except csv.Error as error:
        raise RatchetError(f"{path}, line {reader.line_num}: {error}.") from error


def _workbook_lines(path: Path) -> Iterator[_Line]:
    """The table may go on in later sheets. Each has to repeat the header, so that no sheet is misread or left out."""
    import openpyxl

    header = None
    try:
        with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as workbook:
            for sheet in workbook.worksheets:
                # Some programs record too small a size, at which openpyxl would stop reading.
                sheet.reset_dimensions()
                rows = enumerate(([*map(_cell, row)] for row in sheet.iter_rows(values_only=True)), start=1)
                lines = ((f"sheet {sheet.title!r}, row {number}", cells) for number, cells in rows if _names(cells))
                if (first := next(lines, None)) and header is None:
                    header = _names(first[1])
                    yield first
                elif first and _names(first[1]) != header:
                    raise RatchetError(f"{path}, {first[0]}: its header is not that of the first sheet.")
                yield from lines
    # A SyntaxError stands for malformed XML, and a KeyError for a part that the file lacks.
    except (OSError, zipfile.BadZipFile, KeyError, SyntaxError, ValueError) as error:
        raise RatchetError(f"{path} cannot be read as an Excel workbook: {error}.") from error


def _cell(value: object) -> object:
    """A number becomes text, as in a CSV. A date stays one and is refused as text, since its wording is not stored."""
    return "" if value is None else str(value) if isinstance(value, int | float) else value

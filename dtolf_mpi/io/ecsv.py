"""astropy's ECSV: delimited text below a header of YAML, which declares each column."""

from dtolf_mpi.errors import InputError
from dtolf_mpi.io import reader
from dtolf_mpi.io.csv.layout import Layout, find_layout
from dtolf_mpi.io.csv.reader import CsvReader
from dtolf_mpi.io.csv.records import BLANKS
from dtolf_mpi.io.libraries import optional
from dtolf_mpi.io.reader import NO_NUMBERS, Field


class EcsvReader(CsvReader):
    def find_layout(self) -> Layout:
        meta = optional("astropy.table.meta", f"reading {self.label}")
        lines = self.file.first_lines()[0].decode("utf-8-sig", "replace").splitlines()
        names = next((n for n, line in enumerate(lines) if line.strip() and line[0] != "#"), 0)
        try:
            yaml = [line[1:] for line in lines[:names] if line[1:].strip() and line[:2] != "##"]
            header = meta.get_header_from_yaml(yaml)
            self._declared = {column["name"]: column for column in header["datatype"]}
        except (meta.YamlParseError, KeyError, TypeError):
            raise InputError(f"{self.label} does not start with the header of ECSV") from None
        hints = self._hints._replace(header=(names + 1, names + 1), decimal=".")
        return find_layout(self.file, hints, "," if header.get("delimiter") == "," else BLANKS)

    def describe_fields(self) -> list[Field]:
        return list(map(self._as_declared, super().describe_fields()))

    def _starts_as(self, other: CsvReader) -> bool:
        return False  # each file declares its own units

    def _as_declared(self, field: Field) -> Field:
        datatype = self._declared.get(field.name, {}).get("datatype", "")
        if datatype == "bool":
            return Field(field.name, NO_NUMBERS, kind=reader.TRUTH)
        if datatype == "string" and not field.notation:
            return Field(field.name, NO_NUMBERS, kind=reader.TEXT)
        return field._replace(unit=str(self._declared.get(field.name, {}).get("unit", "")))

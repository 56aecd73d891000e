"""A table with a column of every type, and checks that results carry its cells."""

import csv
import datetime as dt
import json
import uuid
from decimal import Decimal

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from opening import printed
from running import own_part

from dtolf_mpi import top_outliers

ROWS = 60
_START = dt.datetime(2020, 2, 28, 23, 59, 58, 250_000)
_NAMES = ["007", "=1+1", 'a "b", c', "two\nlines", "é", "", "-3"]


def _column(cell_of, kind, gap=7):
    return pa.array([None if gap and n % gap == 3 else cell_of(n) for n in range(ROWS)], kind)


_POINTS = np.random.default_rng(5).normal(size=(ROWS, 2))
_POINTS[40:44] = _POINTS[9]
TABLE = pa.table(
    {
        "x": _POINTS[:, 0],
        "y": _POINTS[:, 1],
        "key": _column(lambda n: 2**63 + n, pa.uint64(), gap=0),
        "count": _column(lambda n: 2**60 + n, pa.int64()),
        "small": _column(lambda n: n - 30, pa.int8(), gap=59),
        "flag": _column(lambda n: n % 3 == 0, pa.bool_()),
        "single": _column(lambda n: n / 10, pa.float32()),
        "name": _column(lambda n: _NAMES[n % 7], pa.string(), gap=11),
        "essay": _column(lambda n: "w" * (900 if n == 8 else n % 3), pa.string()),
        "day": _column(lambda n: dt.date(2020, 1, 1) + dt.timedelta(n), pa.date32()),
        "seen": _column(lambda n: _START + dt.timedelta(0, n), pa.timestamp("ms")),
        "zoned": _column(lambda n: _START + dt.timedelta(0, n), pa.timestamp("us", "Asia/Tokyo")),
        "clock": _column(lambda n: dt.time(1, n), pa.time64("us")),
        "took": _column(lambda n: n, pa.duration("ms")),
        "price": _column(lambda n: Decimal(f"1234567890123456789.{n:02}"), pa.decimal128(25, 2)),
        "vector": _column(lambda n: [n, 0.5, -1], pa.list_(pa.float32())),
        "fixed": _column(lambda n: [n, 2], pa.list_(pa.int16(), 2), gap=0),
        "uuid": _column(lambda n: uuid.UUID(int=n).bytes, pa.uuid()),
        "tags": _column(lambda n: ["t"] * (n % 3), pa.list_(pa.string())),
        "record": _column(lambda n: {"a": n}, pa.struct([("a", pa.int64())])),
        "blob": _column(lambda n: bytes([255, n, 0]), pa.binary()),
    }
)
CELLS = TABLE.to_pydict()
CELLS["uuid"] = [cell and str(cell) for cell in CELLS["uuid"]]

# How each column that is no plain number or text reads as text.
_SPELLINGS = {
    "flag": lambda cell: str(cell).lower(),
    "single": lambda cell: str(np.float32(cell)),
    "seen": lambda cell: cell.isoformat(" ", "milliseconds"),
    "zoned": lambda cell: f"{cell.astimezone(dt.UTC):%Y-%m-%d %H:%M:%S.%f}Z",
    "clock": lambda cell: cell.isoformat("microseconds"),
    "took": lambda cell: f"{cell.microseconds // 1000} ms",
    "vector": lambda cell: json.dumps(cell, separators=",:"),
    "fixed": lambda cell: json.dumps(cell, separators=",:"),
    "tags": json.dumps,
    "record": json.dumps,
}


def spelled(name, cell):
    return "" if cell is None else _SPELLINGS.get(name, str)(cell)


def check_parquet(path, rows="row", form="{}"):
    found = pq.read_table(path)
    for name, cells in CELLS.items():
        column = found[form.format(name)]
        expected = [None if row is None else cells[row] for row in found[rows].to_pylist()]
        assert column.to_pylist() == expected, name
        if name not in ("uuid", "fixed"):
            assert column.type == TABLE[name].type, name


def check_csv(path, rows="row", form="{}"):
    with open(path, newline="") as file:
        lines = list(csv.DictReader(file))
    assert lines and form.format("blob") not in lines[0]
    for name in set(CELLS) - {"blob"}:
        expected = [line[rows] and spelled(name, CELLS[name][int(line[rows])]) for line in lines]
        guarded = ["'=1+1" if cell == "=1+1" else cell for cell in expected]
        assert [line[form.format(name)] for line in lines] == guarded, name


def check_hdf5(path, rows="row", form="{}"):
    with h5py.File(path) as file:
        numbers = file[rows][:] if rows in file else range(ROWS)
        for name in set(CELLS) - {"blob", "tags", "record"}:
            stored, link = file[form.format(name)][:], f"{form.format(name)}.mask"
            gaps = file[link][:] if link in file else np.zeros(len(stored), bool)
            for value, is_gap, row in zip(stored, gaps, numbers, strict=True):
                cell = None if row < 0 else CELLS[name][row]
                if isinstance(value, bytes):
                    assert value.decode() == spelled(name, cell), name
                elif cell is None:
                    assert is_gap or np.isnan(value).all(), name
                else:
                    assert value.tolist() == cell and not is_gap, name
        assert file[form.format("single")].dtype == file[form.format("vector")].dtype == "f4"


CHECKS = {"parquet": check_parquet, "csv": check_csv, "h5": check_hdf5}


def write_inputs(folder):
    pq.write_table(TABLE, folder / "all.parquet", row_group_size=17)
    pq.write_table(TABLE[: ROWS // 2], folder / "half.parquet")
    lines = [["lon", "lat", "code", "note", "n"]]
    for row, (x, y) in enumerate(_POINTS.tolist()):
        # Ranks that divide this file by its bytes may start inside the quotes.
        note = "a,b,c,d,e\n" * 300 * (row == 30) + str(row)
        lines += [["" if row == 4 else x, y, f"{row:03}", note, "NA" if row == 2 else row]]
        lines += [[]] * (row == 20)
    with open(folder / "map.csv", "w", newline="") as file:
        csv.writer(file).writerows(lines)


def carry_all(folder, comm=None):
    """Write many results into a folder beside the inputs, named by the number of ranks."""
    (outputs := folder / str(comm.size if comm else 1)).mkdir(exist_ok=True)

    def write(name, command, source, options):
        words = command, folder / source, *options.split(), "-o", outputs / name
        assert not printed(*words, comm=comm)

    half = folder / "half.parquet"
    for suffix in CHECKS:
        for command in ("outliers", "scores", "pairs", "neighbours"):
            write(f"{command}.{suffix}", command, "all.parquet", "--columns x,y --carry all")
        write(
            f"match.{suffix}", "match", "all.parquet", f"--columns x,y --within 0 --against {half}"
        )
    places = "--columns lon,lat --missing drop"
    for command in ("outliers", "scores", "pairs"):
        write(f"{command}.geojson", command, "map.csv", f"{places} --carry code,note,n")
    write("match.geojson", "match", "map.csv", f"{places} --within 1m --against {folder}/map.csv")
    # A store's blocks depend on the ranks, so it is not among the results.
    write(f"../{outputs.name}.h5", "partition", "map.csv", f"{places} --id code")
    write("store.parquet", "scores", f"{outputs.name}.h5", "--carry all")

    rows = own_part(np.arange(ROWS), comm)
    top = top_outliers(TABLE[rows[0] : rows[-1] + 1] if len(rows) else [], comm=comm, columns="x,y")
    assert top.carried["count"].tolist() == [CELLS["count"][row] for row in top.row]

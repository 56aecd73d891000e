"""Results carry the user's own columns, with their types, from any input into any output."""

import gzip
import json
import logging
import sys

import carry_cases
import geopandas
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from carry_cases import CELLS, CHECKS, ROWS, TABLE
from opening import command, printed, read_csv
from running import load, on_ranks, run, save

from dtolf_mpi import Index, InputError, closest_pairs, nearest_neighbours, top_outliers
from dtolf_mpi.io import output, reader
from dtolf_mpi.spill import budget

XY = "--columns", "x,y"
FRAME = pd.DataFrame({"x": CELLS["x"], "y": CELLS["y"]})
FRAME["code"], FRAME["key"] = [f"{row:03}" for row in range(ROWS)], 2**60 + np.arange(ROWS)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    carry_cases.write_inputs(folder := tmp_path_factory.mktemp("carried"))
    carry_cases.carry_all(folder)
    return folder / "1"


@pytest.mark.parametrize("suffix", CHECKS)
def test_every_type_reaches_every_list(suffix, results):
    check = CHECKS[suffix]
    check(results / f"outliers.{suffix}")
    check(results / f"scores.{suffix}")
    for name in ("pairs", "match"):
        check(results / f"{name}.{suffix}", "row_a", "{}_a")
        check(results / f"{name}.{suffix}", "row_b", "{}_b")
    if suffix != "h5":  # which has a table of each row's neighbours
        check(results / f"neighbours.{suffix}")
        check(results / f"neighbours.{suffix}", "neighbour", "neighbour_{}")


@pytest.mark.parametrize("ranks", [2, *(pytest.param(n, marks=pytest.mark.slow) for n in (3, 5))])
def test_ranks_write_the_same_bytes(ranks, results):
    on_ranks(ranks, "carry_all", results.parent)
    for path in results.iterdir():
        other = results.with_name(str(ranks)) / path.name
        if path.suffix == ".h5" and not path.name.startswith("neighbours"):
            CHECKS["h5"](other, *(("row_b", "{}_b") if path.stem in ("pairs", "match") else ()))
        elif path.suffix != ".h5":
            assert other.read_bytes() == path.read_bytes(), path.name


def test_spilled_columns_keep_their_types_in_every_block(results, tmp_path, monkeypatch):
    monkeypatch.setattr(budget.Budget, "admit", lambda *_: False)
    monkeypatch.setattr("dtolf_mpi.data.ids._BLOCK_BYTES", 5000)
    source, path = results.with_name("all.parquet"), tmp_path / "a.parquet"
    command("pairs", source, *XY, "--carry", "all", "-o", path)
    CHECKS["parquet"](path, "row_b", "{}_b")


def test_python_gets_nullable_columns_dates_and_vectors():
    top = top_outliers(TABLE, columns="x,y").to_pandas()
    pairs = closest_pairs(TABLE, columns="x,y", carry="all").to_pandas()
    near = nearest_neighbours(TABLE, 2, columns="x,y", carry="all").to_pandas()
    indexed = Index(TABLE, columns="x,y", carry="all").query(TABLE, 2).to_pandas()
    for frame, rows, form in [
        (indexed, "neighbour", "neighbour_{}"),
        (top, "row", "{}"),
        (pairs, "row_b", "{}_b"),
        (near, "row", "{}"),
        (near, "neighbour", "neighbour_{}"),
    ]:
        for name, cells in CELLS.items():
            found = pa.array(frame[form.format(name)])
            found = found.cast(pa.date32()) if name == "day" else found
            assert found.to_pylist() == [cells[row] for row in frame[rows]], name
        assert frame[form.format("count")].dtype == "Int64"
        assert frame[form.format("single")].dtype == "float32"
        assert str(frame[form.format("zoned")].dt.tz) == "Asia/Tokyo"


def _halves(frame, path):
    path.mkdir()
    frame[:25].to_parquet(path / "0.parquet", index=False)
    frame[25:][frame.columns[::-1]].to_parquet(path / "1.parquet", index=False)


WRITERS = {
    "a.csv": lambda frame, path: frame.to_csv(path, index=False),
    "a.tsv": lambda frame, path: frame.to_csv(path, index=False, sep="\t", decimal=","),
    "a.csv.gz": lambda frame, path: path.write_bytes(
        gzip.compress(frame.to_csv(index=False).encode())
    ),
    "a.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "a.h5": lambda frame, path: save(
        path, frame.to_records(index=False, column_dtypes={"code": "S3"})
    ),
    "folder": _halves,
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_input_gives_the_cells_of_the_listed_rows(name, tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "CHUNK_BYTES", 100)
    monkeypatch.setattr("dtolf_mpi.data.carrying.HEAD_ROWS", 1)
    WRITERS[name](FRAME, path := tmp_path / name)
    top = top_outliers(path, top=7, columns="x,y")
    assert {name: values.tolist() for name, values in top.carried.items()} == (
        FRAME.loc[top.row, ["code", "key"]].to_dict("list")
    )
    command("scores", path, *XY, "--carry", "KEY,2", "-o", scores := tmp_path / "scores.parquet")
    assert pd.read_parquet(scores).iloc[:, 2:].equals(FRAME[["key", "code"]])


def test_a_store_gives_its_points_and_gaps_for_dropped_rows(results):
    found = pd.read_parquet(results / "store.parquet")
    assert list(found) == ["row", "lof", "code", "lon", "lat"]
    assert found["lat"].equals(FRAME["y"].where(FRAME.index != 4))
    assert found["code"].equals(FRAME["code"])


def test_files_may_differ_in_their_columns_and_types(tmp_path):
    FRAME[:30].to_parquet(first := tmp_path / "a.parquet", index=False)
    FRAME[30:].drop(columns="code").assign(key=0.5, late=1).to_csv(tmp_path / "b.csv", index=False)
    command("scores", first, tmp_path / "b.csv", *XY, "--carry", "all", "-o", tmp_path / "c.csv")
    found = read_csv(tmp_path / "c.csv")
    assert found["code"] == [*FRAME["code"][:30], *[""] * 30]
    assert found["key"] == [*map(str, FRAME["key"][:30]), *["0.5"] * 30]
    assert found["late"] == [""] * 30 + ["1"] * 30


def test_arrays_beside_the_points_and_keys_of_groups_are_carried(tmp_path):
    points = FRAME[["x", "y"]].to_numpy()
    save(tmp_path / "a.h5", points[:30], mass=FRAME["key"][:30], zone=np.zeros(30, int))
    save(tmp_path / "b.h5", points[30:], zone=np.ones(30, int))
    top = top_outliers([tmp_path / "a.h5", tmp_path / "b.h5"], 5, by="zone")
    assert top.carried["zone"].tolist() == (top.row // 30).tolist()
    assert top.carried["mass"].tolist() == [2**60 + n if n < 30 else None for n in top.row.tolist()]


def test_a_name_may_be_in_either_input_but_not_in_a_reference():
    other = FRAME.rename(columns={"code": "title"})
    pairs = closest_pairs(FRAME, against=other, columns="x,y", carry="code,title,key")
    assert list(pairs.ids) == ["code_a", "key_a", "title_b", "key_b"]
    with pytest.raises(InputError, match="no column 'title' to carry"):
        top_outliers(FRAME, reference=other, columns="x,y", carry="title")


def test_no_name_hides_another():
    frame = FRAME.assign(row="a", input_row="b", neighbour_row="c")
    top = top_outliers(frame, top=1, columns="x,y").to_pandas()
    assert top[["input_input_row", "input_row"]].to_numpy().tolist() == [["a", "b"]]
    near = nearest_neighbours(frame, 1, columns="x,y", carry="row,neighbour_row").to_pandas()
    assert near.iloc[0, 3:].tolist() == ["a", "c", "a", "c"]


def test_what_a_format_cannot_hold_is_named(results, tmp_path, caplog):
    words = "outliers", results.with_name("all.parquet"), *XY, "-o", tmp_path / "a.h5"
    assert "can carry 'tags' (nested)" in printed(*words, "--carry", "name,tags")
    assert "no column 'nmae' to carry" in printed(*words, "--carry", "nmae")
    assert not list(tmp_path.iterdir())
    with caplog.at_level(logging.INFO, "dtolf_mpi"):
        command(*words)
    assert "'tags' (nested), 'record' (nested), 'blob' (raw bytes)" in caplog.text


def test_a_printed_table_has_a_line_for_each_row(results):
    lines = printed("outliers", results.with_name("all.parquet"), *XY, "--carry", "name,day")
    assert len(lines.splitlines()) == 1 + ROWS - 4
    assert "two lines" in lines and "2020-01-01" in lines and "None" not in lines


def test_text_that_is_not_utf_8_spoils_no_run(tmp_path, caplog):
    rows = pd.concat([FRAME] * 20, ignore_index=True).assign(town="Bonn")
    rows.loc[len(rows) - 1, ["x", "town"]] = 99, "Köln"
    rows.to_csv(path := tmp_path / "a.csv", index=False, encoding="cp1252")
    assert top_outliers(path, top=1, columns="x,y").carried["town"].tolist() == ["K\ufffdln"]
    assert "'town' is not UTF-8" in caplog.text


def test_masked_cells_are_empty_and_numbers_in_text_are_not_guarded(tmp_path):
    texts = np.array([b"-1.5e-3", b" -2", b"-1+2", b"x"])
    table = {"a": np.ma.array([1, -1, 3, 4], mask=[0, 1, 0, 0]), "b": texts}
    output.write_table(tmp_path / "a.csv", [table], 4, {})
    assert (tmp_path / "a.csv").read_text() == "a,b\n1,-1.5e-3\n, -2\n3,'-1+2\n4,x\n"


@pytest.mark.slow
def test_a_plain_array_loads_no_arrow(tmp_path):
    save(tmp_path / "a.h5", FRAME[["x", "y"]].to_numpy())
    words = "-X", "importtime", "-m", "dtolf_mpi", "outliers", "a.h5", "-o", "a.csv"
    imported = run(sys.executable, *words, cwd=tmp_path).stderr
    assert "numba" in imported and "pyarrow" not in imported


def _features(path):
    def refuse(word):
        raise AssertionError(f"{word} is no JSON")

    return json.loads(path.read_text(), parse_constant=refuse)["features"]


def test_maps_have_the_longitude_first(results):
    top = geopandas.read_file(results / "outliers.geojson")
    assert top.geometry.x.tolist() == FRAME["x"][top["row"]].tolist()
    assert top["code"].tolist() == FRAME["code"][top["row"]].tolist()
    pairs = geopandas.read_file(results / "pairs.geojson")
    for line, a, b in zip(pairs.geometry, pairs["row_a"], pairs["row_b"], strict=True):
        assert np.array_equal(line.coords, FRAME.loc[[a, b], ["x", "y"]])
    matches = geopandas.read_file(results / "match.geojson").drop(4)
    assert matches.geometry.y.tolist() == FRAME["y"].drop(4).tolist()
    scores = _features(results / "scores.geojson")
    assert scores[5]["geometry"]["coordinates"] == FRAME.loc[5, ["x", "y"]].tolist()
    assert scores[4]["geometry"] is scores[4]["properties"]["lof"] is None
    assert [each["properties"]["n"] for each in scores[1:4]] == [1, None, 3]


def test_a_line_is_cut_at_the_antimeridian(tmp_path):
    (path := tmp_path / "a.csv").write_text("lat,lon\n10,179\n14,183\n")
    command("pairs", path, "-o", tmp_path / "a.geojson")
    (line,) = _features(tmp_path / "a.geojson")
    assert line["geometry"]["coordinates"] == [[[179, 10], [180, 11]], [[-180, 11], [-177, 14]]]
    command("pairs", path, "--within", "1m", "-o", tmp_path / "a.geojson")
    assert _features(tmp_path / "a.geojson") == []


def test_geoparquet_points_are_carried_as_their_coordinates(tmp_path):
    points = geopandas.points_from_xy(FRAME["x"], FRAME["y"], crs=4326)
    frame = geopandas.GeoDataFrame({"v": TABLE["vector"].to_pylist()}, geometry=points)
    frame.to_parquet(path := tmp_path / "a.parquet")
    options = "--columns", "geometry", "--carry", "all"
    command("scores", path, *options, "-o", tmp_path / "b.parquet")
    assert pq.read_table(tmp_path / "b.parquet")["latitude"].to_pylist() == CELLS["y"]
    command("scores", path, *options, "-o", tmp_path / "b.geojson")
    assert [each["properties"]["v"] for each in _features(tmp_path / "b.geojson")] == CELLS[
        "vector"
    ]


@pytest.mark.parametrize(
    ("header", "words", "finding"),
    [
        ("x,y", "outliers -o", "needs a longitude"),
        ("ra,dec", "scores -o", "needs a longitude"),
        ("lat,lon", "neighbours -o", "only the list"),
        ("lat,lon", "pairs --groups", "only the list"),
    ],
)
def test_what_is_no_map_is_refused(header, words, finding, tmp_path):
    (path := tmp_path / "a.csv").write_text(f"{header}\n1.5,2.5\n3.5,4.5\n")
    name, option = words.split()
    assert finding in printed(name, path, option, tmp_path / "a.geojson")


def _listed(tmp_path, cells, suffix):
    """Return the paths of a list and of cleaned data, from a table with these cells in each row."""
    table = pa.table({"x": FRAME["x"], "y": FRAME["y"], "cell": cells.take([0] * ROWS)})
    pq.write_table(table, source := tmp_path / "in.parquet")
    listed, kept = tmp_path / f"top{suffix}", tmp_path / f"kept{suffix}"
    command("outliers", source, *XY, "--top", 1, "-o", listed, "--kept", kept)
    return listed, kept


def test_a_vector_keeps_its_infinities(tmp_path):
    listed, _ = _listed(tmp_path, pa.array([[np.inf, 1.5, np.nan, -np.inf]]), ".csv")
    assert pd.read_csv(listed)["cell"][0] == "[Infinity,1.5,NaN,-Infinity]"


def test_a_date_beyond_the_calendar_fits_in_hdf5(tmp_path):
    listed, _ = _listed(tmp_path, pa.array([2**31 - 1], pa.date32()), ".h5")
    assert load(listed, "cell").tolist() == [b"2147483647"]


def test_uuids_in_a_list_are_carried(tmp_path):
    cells = pa.ListArray.from_arrays([0, 1], pa.array([b"a" * 16], pa.binary(16)).cast(pa.uuid()))
    listed, _ = _listed(tmp_path, cells, ".parquet")
    assert pq.read_table(listed)["cell"].to_pylist() == [[b"a" * 16]]


def test_text_of_any_type_is_guarded(tmp_path):
    cells = pa.array(["=1+1"]).cast(pa.opaque(pa.string(), "note", "maker"))
    for path in _listed(tmp_path, cells, ".csv"):
        assert pd.read_csv(path)["cell"][0] == "'=1+1"


def test_mixed_cells_of_json_stay_json_and_null(tmp_path):
    cells = [{"a": [True, None]}, "text", None] * ROWS
    lines = (json.dumps({"x": x, "cell": cell}) for x, cell in zip(FRAME["x"], cells, strict=False))
    (source := tmp_path / "a.jsonl").write_text("\n".join(lines))
    command("scores", source, "--columns", "x", "--carry", "all", "-o", tmp_path / "a.parquet")
    found = pq.read_table(tmp_path / "a.parquet")["cell"].to_pylist()
    assert found[:3] == ['{"a": [true, null]}', "text", None]


def test_a_frame_may_have_bins_and_undecodable_names(tmp_path):
    frame = FRAME.assign(
        bin=pd.cut(np.ones(ROWS), [0, 2]), file=pd.Series(["\udc80"] * ROWS, dtype=object)
    )
    top = top_outliers(frame, top=1, columns="x,y", kept=tmp_path / "kept.parquet")
    assert top.carried["bin"].tolist() == ["(0, 2]"]
    assert set(pd.read_parquet(tmp_path / "kept.parquet")["bin"]) == {"(0, 2]"}


def test_a_column_that_cannot_be_read_is_named(tmp_path, caplog):
    with h5py.File(save(tmp_path / "a.h5", FRAME[["x", "y"]].to_numpy()), "a") as file:
        file.create_dataset("links", (ROWS,), h5py.ref_dtype)
    with caplog.at_level(logging.INFO, "dtolf_mpi"):
        top_outliers(tmp_path / "a.h5", top=1)
    assert "not carried, since it cannot be read by row: 'links'" in caplog.text


def test_a_list_too_large_to_carry_is_refused_before_the_search(monkeypatch):
    monkeypatch.setattr("dtolf_mpi.data.carrying.HEAD_ROWS", 5)
    monkeypatch.setattr("dtolf_mpi.data.carrying._COPIES", 2**36)
    monkeypatch.setattr("dtolf_mpi.runs.outliers.rank_outliers", None)
    with pytest.raises(InputError, match="see --carry"):
        top_outliers(FRAME, top="50%", columns="x,y")


def test_a_cell_that_python_cannot_hold_is_named():
    far = pa.array(np.full(50, 2**60), pa.timestamp("us"))
    table = pa.table({"x": np.arange(50) / 7, "s": pa.StructArray.from_arrays([far], ["t"])})
    with pytest.raises(InputError, match=r"struct<t: .* cannot be carried .* give carry='none'"):
        top_outliers(table)
    assert len(top_outliers(table, carry="none")) == 50

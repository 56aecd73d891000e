"""What each format keeps in cleaned data: its types, headers, metadata and bytes."""

import codecs
import datetime
import decimal
import gzip
import json
import logging
from collections import Counter

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from cleaning_cases import KEPT, SUFFIXES, clean
from numpy.testing import assert_array_equal
from opening import read, read_csv
from pandas.testing import assert_frame_equal
from running import load
from writers import (
    FRAME,
    IDS,
    NAMES,
    POINTS,
    astropy_table,
    made,
)

pytestmark = [
    pytest.mark.usefixtures("small_cleaned_blocks"),
    pytest.mark.filterwarnings("ignore:serializing objects with pickle"),  # by to_hdf
]


@pytest.mark.parametrize(
    "name",
    ["a.tsv.gz", "utf16.txt", "aligned.txt", "r.txt", "a.ecsv", "a.jsonl", "a.xyz", "unnamed.csv"],
)
def test_text_keeps_its_lines(name, tmp_path):
    def lines(path):
        data = gzip.decompress(path.read_bytes()) if name.endswith(".gz") else path.read_bytes()
        return data.decode("utf-16" if "16" in name else "ascii").splitlines(keepends=True)

    given = lines(made(name, tmp_path))
    expected = given[:-300] + [given[row - 300] for row in KEPT]
    assert lines(clean(tmp_path / name, tmp_path / f"kept-{name}")) == expected


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("encoding", "mark"),
    [("utf-8", codecs.BOM_UTF8), ("cp1252", b""), ("utf-16-be", codecs.BOM_UTF16_BE)],
)
def test_csv_keeps_every_byte_of_the_other_rows(newline, encoding, mark, tmp_path):
    random, header = np.random.default_rng(1), "name;x;y\n"
    names = ["=1+1", "Zürich", '"a;b"', '"two\n\nlines"', '"say ""hi"""', "#7", "", " ", "007"]
    nail = '5" nail'
    rows = [
        f"{random.choice(names + [nail] * (row > 280))};{row},50;{row % 17},1\n"
        for row in range(300)
    ]
    others = random.choice(["\n", "# a note\n", ";;\n", header, *[""] * 30], 300)
    others[0] = ""

    def content(numbers):
        lines = (other + rows[row] * (row in numbers) for row, other in enumerate(others))
        whole = "# Survey, 2024\n" + header + "".join(lines)
        return mark + whole.replace("\n", newline).encode(encoding)

    (path := tmp_path / "a.csv").write_bytes(content(range(300)))
    clean(path, tmp_path / "kept.csv", encoding=encoding, columns="x,y")
    assert (tmp_path / "kept.csv").read_bytes() == content(KEPT)


def test_several_csv_files_share_one_header(tmp_path):
    texts = "x,y\n1.5,2.50\n3.5,4.50", "x,y\n5.5,6.50\n7.5,8.50\n", "y,x,note\n9.50,0.5,=A1\n"
    for name, content in zip("abc", texts, strict=True):
        (tmp_path / f"{name}.csv").write_text(content)
    paths, kept = [tmp_path / f"{name}.csv" for name in "abc"], tmp_path / "kept.csv"
    assert clean(paths[:2], kept, [2]).read_text() == "x,y\n1.5,2.50\n3.5,4.50\n7.5,8.50\n"
    assert clean(paths[1:], kept, [0]).read_text() == "x,y,note\n7.5,8.50,\n0.5,9.50,=A1\n"
    assert clean(paths[1], tmp_path / "kept.tsv", [0]).read_text() == "x\ty\n7.5\t8.50\n"


def test_later_files_take_the_names_of_the_columns_that_they_match(tmp_path):
    FRAME[list("xyz")].to_parquet(first := tmp_path / "a.parquet")
    FRAME[list("zyx")].rename(columns=str.upper).to_csv(last := tmp_path / "b.csv", index=False)
    kept = clean([first, made("a.npy", tmp_path), last], tmp_path / "kept.parquet", [])
    assert_array_equal(pd.read_parquet(kept), np.tile(POINTS, (3, 1)))


def test_csv_columns_get_the_types_that_hold_their_last_cells_too(tmp_path):
    cases = {
        "whole": ("1", "-2", [1, -2]),
        "gap": ("1", "NA", [1, None]),
        "fraction": ("1", "2.5", [1.0, 2.5]),
        "zeros": ("1", "007", ["1", "007"]),
        "hex": ("1", "0x1F", ["1", "0x1F"]),
        "word": ("1.50", "none", ["1.50", "none"]),
        "hash": ("1", str(2**64 - 1), [1, 2**64 - 1]),
        "long": ("0.5", str(2**53 + 1), ["0.5", str(2**53 + 1)]),
        "huge": ("0.5", "1e999", ["0.5", "1e999"]),
        "spelled": ("1.5D+01", " \u22122", [15.0, -2.0]),
        "truth": ("True", "false", [True, False]),
        "day": ("2024-05-06", "", [datetime.date(2024, 5, 6), None]),
        "country": ("DE", "NA", ["DE", "NA"]),
        "late": ("", "3", [None, 3]),
    }
    first, last = (",".join(case[place] for case in cases.values()) for place in (0, 1))
    lines = [f"{row}.5,{last if row == 1199 else first}\n" for row in range(1200)]
    (path := tmp_path / "a.csv").write_text(f"x,{','.join(cases)}\n" + "".join(lines))
    table = pq.read_table(clean(path, tmp_path / "kept.parquet", [0], columns="x"))
    for name, (*_, expected) in cases.items():
        assert repr(table[name].to_pylist()[-2:]) == repr(expected), name


def test_json_keeps_late_keys_dates_as_text_and_large_integers(tmp_path):
    objects = [{"x": row + 0.5, "day": "2024-05-06", "n": 1, "s": {"a": 1}} for row in range(300)]
    objects[-1] |= {"n": 2**60 + 1, "late": [1, 2], "s": {"a": 2}}
    (path := tmp_path / "a.jsonl").write_text("\n\n".join(map(json.dumps, objects)))
    table = pq.read_table(clean(path, tmp_path / "kept.parquet", [0], columns="x"))
    assert table.to_pylist() == [{"late": None} | each for each in objects[1:]]


RICH = pa.table(
    {
        "x": [0.1, 1 / 3, 2.5, 3.5],
        "small": pa.array([-1, 0, None, 7], pa.int8()),
        "hash": pa.array([2**64 - 2, 0, 1, None], pa.uint64()),
        "seen": [True, True, False, True],
        "note": ["=cmd()", "gone", 'Zürich, "old"\n', None],
        "kind": pa.array(["a", "b", "a", "c"]).dictionary_encode(),
        "day": [datetime.date(2024, 5, day) for day in (1, 2, 3, 4)],
        "price": [decimal.Decimal(f"{whole}.10") for whole in range(4)],
        "vector": pa.array([[1, 2], [3, 4], None, [5, 6.5]], pa.list_(pa.float32())),
        "tags": [["a"], [], ["b", "c"], None],
        "place": [{"town": town} for town in "abcd"],
        "blob": [b"\0\xff", b"", b"a", None],
    }
)


def test_parquet_keeps_its_schema_metadata_and_compression(tmp_path):
    table, path = RICH.replace_schema_metadata({"by": "us"}), tmp_path / "a.parquet"
    pq.write_table(table, path, compression="zstd", row_group_size=3)
    kept = clean(path, tmp_path / "kept.parquet", [1], columns="x")
    assert pq.read_schema(kept).equals(pq.read_schema(path), check_metadata=True)
    assert pq.read_table(kept).to_pylist() == table.take([0, 2, 3]).to_pylist()
    assert pq.read_metadata(kept).row_group(0).column(0).compression == "ZSTD"


@pytest.mark.parametrize("index", [None, "name", "number"])
def test_pandas_reads_its_index_back(index, tmp_path):
    frame = FRAME.set_index("name") if index == "name" else FRAME
    if index == "number":  # pandas stores only the ends of this one
        frame = frame.set_axis(pd.RangeIndex(10, 610, 2, name=index))
    frame.to_parquet(path := tmp_path / "a.parquet")
    expected = frame.iloc[KEPT] if index else frame.iloc[KEPT].reset_index(drop=True)
    found = pd.read_parquet(clean(path, tmp_path / "kept.parquet"))
    assert_frame_equal(found, expected, check_index_type=False)


def test_geopandas_reads_its_points_back(tmp_path):
    import geopandas

    frame = geopandas.read_parquet(path := made("wkb.parquet", tmp_path))
    for source in (path, frame):
        found = geopandas.read_parquet(clean(source, tmp_path / "kept.parquet"))
        assert found.crs == frame.crs and list(found.geometry) == list(frame.geometry[KEPT])


def test_rich_columns_reach_the_plainer_formats(tmp_path):
    from astropy.table import Table

    paths = {s: clean(RICH, tmp_path / f"kept{s}", [1], columns="x") for s in SUFFIXES}
    assert read_csv(paths[".csv"]) == {
        "x": ["0.1", "2.5", "3.5"],
        "small": ["-1", "", "7"],
        "hash": [str(2**64 - 2), "1", ""],
        "seen": ["true", "false", "true"],
        "note": ["'=cmd()", 'Zürich, "old"\n', ""],
        "kind": ["a", "a", "c"],
        "day": ["2024-05-01", "2024-05-03", "2024-05-04"],
        "price": ["0.10", "2.10", "3.10"],
        "vector": ["[1.0, 2.0]", "", "[5.0, 6.5]"],
        "tags": ['["a"]', '["b", "c"]', ""],
        "place.town": ["a", "c", "d"],
        "blob": ["00ff", "61", ""],
    }
    records, stars = np.load(paths[".npy"]), Table.read(paths[".fits"])
    with h5py.File(paths[".h5"]) as file:
        assert list(file) == list(records.dtype.names) == stars.colnames
        assert file["small"][:].tolist() == [-1, file["small"].attrs["_FillValue"], 7]
        assert file["note"].asstr()[1] == records["note"][1] == 'Zürich, "old"\n'
        for table in (file, records, stars):
            assert_array_equal(np.asarray(table["vector"]), [[1, 2], [np.nan] * 2, [5, 6.5]])
            assert table["seen"][:].tolist() == [True, False, True]
            assert int(table["hash"][0]) == 2**64 - 2
    assert stars["small"].tolist() == [-1, None, 7]
    assert_array_equal(records["small"], [-1, np.nan, 7])
    assert records["day"].tolist() == RICH["day"].take([0, 2, 3]).to_pylist()


@pytest.mark.parametrize("name", ["a.npy", "fortran.npy", "records.npy"])
def test_npy_keeps_its_dtype(name, tmp_path):
    given = np.load(made(name, tmp_path))
    assert_array_equal(
        np.load(clean(tmp_path / name, tmp_path / "k.npy")), given[KEPT], strict=True
    )
    assert_array_equal(np.load(clean(given, tmp_path / "k.npy")).tolist()[0][:3], POINTS[1])


def test_a_wide_array_stays_one_array(tmp_path):
    from astropy.io import fits

    wide = np.random.default_rng(0).random((300, 40), np.float32)
    assert_array_equal(np.load(clean(wide, tmp_path / "k.npy")), wide[KEPT], strict=True)
    np.savez(path := tmp_path / "a.npz", X=wide, y=np.arange(300))
    assert_array_equal(load(clean([path, path], tmp_path / "k.h5"))[: -len(wide)], wide[KEPT])
    assert_array_equal(load(tmp_path / "k.h5", "y"), [*KEPT, *range(300)])
    assert_array_equal(fits.getdata(clean(path, tmp_path / "k.fits"))["points"], wide[KEPT])


def test_hdf5_keeps_all_it_holds_and_shortens_what_has_the_rows(tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file.attrs["title"] = "survey"
        file.create_dataset("train/points", data=POINTS, chunks=(32, 3), compression="gzip")
        file["train/points"].attrs["units"] = np.bytes_("m")
        file["train/names"] = np.array(NAMES, h5py.string_dtype())
        file["train/more/images"] = images = np.arange(1200).reshape(300, 2, 2)
        file["weights"], file["train/edges"] = POINTS[:, 0], np.arange(5)
        file["test/points"], file["test/labels"] = POINTS, np.arange(300)
        file["soft"], file["train/same"] = h5py.SoftLink("/train/points"), file["train/names"]
        file["train/top"] = file["/"]
        file.attrs["best"] = file["train/points"].ref
    with h5py.File(clean(path, tmp_path / "kept.h5", dataset="train/points")) as file:
        assert_array_equal(file["soft"], POINTS[KEPT])
        assert (file["soft"].compression, file["soft"].chunks) == ("gzip", (32, 3))
        assert (file.attrs["title"], file["soft"].attrs["units"]) == ("survey", b"m")
        assert file["train/top"] == file["/"]
        assert file[file.attrs["best"]] == file["train/points"]
        assert file["train/same"][:].tolist() == [IDS[row] for row in KEPT]
        assert_array_equal(file["train/more/images"], images[KEPT])
        assert_array_equal(file["weights"], POINTS[KEPT, 0])
        assert [len(file[n]) for n in ("train/edges", "test/points", "test/labels")] == [
            5,
            300,
            300,
        ]
    table = pq.read_table(clean(path, tmp_path / "kept.parquet", dataset="train/points"))
    assert table.column_names == ["x0", "x1", "x2", "more/images", "names", "weights"]
    assert table["more/images"].to_pylist() == images[KEPT].reshape(-1, 4).tolist()


def test_values_that_were_never_written_stay_missing(tmp_path, caplog):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file.create_dataset("points", (300, 3), "f8", chunks=(50, 3))[:250] = POINTS[:250]
    with caplog.at_level(logging.INFO):
        found = load(clean(path, tmp_path / "kept.h5", [0], missing="drop"))
    assert_array_equal(found, [*POINTS[1:250], *[[np.nan] * 3] * 50])
    assert "kept 299 rows and removed 1; 50 of those kept were skipped" in caplog.text


def test_a_snapshot_becomes_one_file_whose_counts_are_true(tmp_path):
    paths = [tmp_path / f"snap.{number}.hdf5" for number in range(3)]
    for path, dark, gas in zip(paths, np.split(np.arange(300), [100, 100]), (0, 4, 2), strict=True):
        with h5py.File(path, "w") as file:
            counts = {"NumPart_ThisFile": [gas, len(dark)], "NumPart_Total": [6, 300]}
            file.create_group("Header").attrs.update(counts, NumFilesPerSnapshot=3, BoxSize=0.0)
            file["Cells/Counts"] = [1, 2]
            if len(dark):
                file["PartType1/Coordinates"], file["PartType1/ParticleIDs"] = POINTS[dark], dark
            if gas:
                file["PartType0/Coordinates"] = np.full((gas, 3), gas)
    with h5py.File(clean(paths, tmp_path / "kept.hdf5", dataset="PartType1/Coordinates")) as file:
        header = {name: value.tolist() for name, value in file["Header"].attrs.items()}
        assert header["NumPart_ThisFile"] == header["NumPart_Total"] == [6, len(KEPT)]
        assert header["NumFilesPerSnapshot"] == 1 and "Cells" not in file
        assert_array_equal(file["PartType1/ParticleIDs"], KEPT)
        assert_array_equal(file["PartType0/Coordinates"][:, 0], [4, 4, 4, 4, 2, 2])


def test_netcdf_keeps_its_dimensions_and_packing(tmp_path):
    import netCDF4

    with netCDF4.Dataset(path := made("a.nc", tmp_path), "a") as file:
        file.createDimension("band", 300)
        file.createVariable("spectra", "f4", ("band", "obs"))[:] = np.arange(9e4).reshape(300, 300)
        file.createVariable("gain", "f4", "band")[:] = 1
        file.createVariable("remark", str, "obs")[:] = np.arange(300).astype(str).astype(object)
        file.createVariable("colour", str, "band")[:] = np.full(300, "red", object)
        file.createVariable("site", str)[...] = np.array("Oslo", object)
    with netCDF4.Dataset(clean([path, path], tmp_path / "two.nc", dataset="/:obs")) as two:
        assert two["remark"][:].tolist() == list(map(str, [*KEPT, *range(300)]))
    kept = clean(path, tmp_path / "kept.nc", dataset="/:obs")
    with netCDF4.Dataset(path) as old, netCDF4.Dataset(kept) as new:
        assert list(new.variables) == list(old.variables) and new.dimensions["obs"].isunlimited()
        for name, variable in old.variables.items():
            expected, axes = variable[...], variable.dimensions
            expected = expected.take(KEPT, axes.index("obs")) if "obs" in axes else expected
            assert_array_equal(new[name][...], expected)
            assert (new[name].dimensions, new[name].__dict__) == (axes, variable.__dict__)


@pytest.mark.parametrize("layout", ["table", "fixed"])
def test_pandas_reads_its_hdf5_frames_back(layout, tmp_path):
    frame = FRAME if layout == "table" else FRAME.drop(columns="name")
    frame = frame.set_axis(pd.date_range("2024-01-01", periods=300))
    frame.to_hdf(path := tmp_path / "a.h5", key="df", format=layout)
    found = pd.read_hdf(clean(path, tmp_path / "kept.h5"))
    assert_frame_equal(found, frame.iloc[KEPT], check_freq=False)
    table = pd.read_parquet(clean(path, tmp_path / "kept.parquet"))
    assert_frame_equal(table[list(frame)], frame.iloc[KEPT].reset_index(drop=True))


def test_matlab_keeps_its_header_and_its_transposed_arrays(tmp_path):
    with made("a.mat", tmp_path).open("r+b") as file:
        file.write(b"MATLAB 7.3")
    kept = clean(tmp_path / "a.mat", tmp_path / "kept.mat")
    assert kept.read_bytes().startswith(b"MATLAB 7.3")
    assert_array_equal(load(kept, "y"), POINTS[KEPT].T[:1])
    assert_array_equal(load(kept, "#refs#/a"), POINTS)


def test_fits_keeps_its_cards_heap_and_other_units(tmp_path):
    from astropy.io import fits

    lists = np.array([np.arange(row % 4) for row in range(300)], object)
    columns = [fits.Column(name, "D", "kpc", array=FRAME[name]) for name in "xyz"]
    table = fits.BinTableHDU.from_columns([*columns, fits.Column("lists", "PJ()", array=lists)])
    table.header["OBSERVER"], table.header["HISTORY"] = ("Leavitt", "who"), "measured"
    units = [fits.PrimaryHDU(np.arange(5)), table, fits.ImageHDU(np.arange(7.0), name="AFTER")]
    fits.HDUList(units).writeto(path := tmp_path / "a.fits.gz", checksum=True)
    with fits.open(clean(path, tmp_path / "kept.fits"), checksum=True) as found:
        found.verify("exception")
        assert [own.tolist() for own in found[1].data["lists"]] == [lists[n].tolist() for n in KEPT]
        assert_array_equal(found[1].data["z"], POINTS[KEPT, 2])
        changes = fits.HeaderDiff(table.header, found[1].header, ignore_comments=["*"])
        assert set(changes.diff_keyword_values) == {"NAXIS2"}
        assert set(changes.diff_keywords[0]) == {"CHECKSUM", "DATASUM"}
        assert_array_equal(found["AFTER"].data, np.arange(7.0))
    table = pq.read_table(clean(path, tmp_path / "kept.parquet"))
    assert table["lists"].to_pylist() == [lists[row].tolist() for row in KEPT]


@pytest.mark.parametrize("suffix", [".parquet", ".h5", ".fits"])
def test_units_reach_the_formats_that_have_them(suffix, tmp_path):
    table = astropy_table()["x", "z"]
    table.rename_columns(["x", "z"], ["ra", "dec"])
    table["ra"].unit = table["dec"].unit = "rad"
    table.write(path := tmp_path / "a.ecsv")
    assert_array_equal(read(clean(path, tmp_path / f"kept{suffix}"))[1], read(path)[1][KEPT])


@pytest.mark.parametrize(("name", "suffix"), [("a.las", ".laz"), ("a.laz", ".las")])
def test_las_keeps_its_header_records_and_points(name, suffix, tmp_path):
    import laspy

    given = laspy.read(path := made(name, tmp_path))
    given.add_extra_dim(laspy.ExtraBytesParams("width", "f4"))
    given.width = POINTS[:, 0]
    given.vlrs.append(laspy.VLR("us", 7, "note", b"data"))
    given.write(path)
    found = laspy.read(clean([path, path], tmp_path / f"kept{suffix}"))
    assert_array_equal(
        found.points.array, np.tile(given.points.array, 2)[[*KEPT, *range(300, 600)]]
    )
    assert found.vlrs.get_by_id("us")[0].record_data == b"data"
    assert found.header.are_points_compressed == (suffix == ".laz")
    assert_array_equal(found.header.offsets, given.header.offsets)


def test_a_table_becomes_las_and_what_is_lost_is_named(tmp_path, caplog):
    import laspy

    frame = FRAME.round(dict.fromkeys("xyz", 3)).assign(
        intensity=np.arange(300), classification=1000
    )
    found = laspy.read(clean(frame, tmp_path / "kept.las", columns="x,y,z"))
    assert np.abs(found.xyz - frame[list("xyz")].to_numpy()[KEPT]).max() < 1e-14
    assert_array_equal(found.intensity, KEPT)
    assert Counter(found.classification_) == {1000: len(KEPT)}
    assert caplog.messages == [
        f"{tmp_path / 'kept.las'} lacks the columns 'name', 'day', which LAS cannot hold"
    ]
    clean(POINTS / 3, tmp_path / "kept.las")
    assert "moved them by up to" in caplog.messages[1]

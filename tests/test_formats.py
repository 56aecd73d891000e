"""One table in every format and layout, written by the tools that users write it with."""

import pickle
import sys
import uuid

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal
from opening import command, ids_of, opened, read, read_csv, values_of
from running import load, run, save
from writers import FRAME, IDS, INPUTS, NAMED, NAMES, PLAIN, POINTS, WITHOUT_IDS, made

from dtolf_mpi import InputError, arrays, lof_scores
from dtolf_mpi.io import output

pytestmark = pytest.mark.filterwarnings("ignore:serializing objects with pickle")  # by to_hdf


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(arrays, "_BLOCK_VALUES", 400)


@pytest.mark.parametrize("name", INPUTS)
def test_every_format_gives_the_same_values(name, tmp_path):
    path = made(name, tmp_path)
    names, values = read(path)
    assert_array_equal(values, POINTS)
    assert name in PLAIN or names == ["x", "y", "z"]
    assert_array_equal(read(path, "--columns", f"{names[2]},{names[0]}")[1], POINTS[:, [2, 0]])


@pytest.mark.parametrize("name", [name for name in NAMED if name not in WITHOUT_IDS])
def test_ids_keep_their_zeros(name, tmp_path):
    NAMED[name](path := tmp_path / name)
    assert ids_of(opened(path, "--id", "name"), "name") == IDS
    if name in ("a.parquet", "records.npy", "columns.h5", "a.fits", "a.jsonl", "a.nc"):
        with pytest.raises(InputError, match="column 'name' holds text"):
            read(path, "--columns", "x,name")


def test_formats_join_end_to_end(tmp_path):
    names = ["a.parquet", "a.npy", "table.h5"]
    for name in [*names, "a.csv"]:
        made(name, tmp_path)
    parquet, npy, hdf5 = (tmp_path / name for name in names)
    assert_array_equal(read(parquet, hdf5)[1], np.tile(POINTS, (2, 1)))
    assert_array_equal(read(npy, save(tmp_path / "b.h5", POINTS[:5]))[1], [*POINTS, *POINTS[:5]])
    mixed = opened(parquet, tmp_path / "a.csv", hdf5, "--id", "name")
    assert_array_equal(values_of(mixed), np.tile(POINTS, (3, 1)))
    assert ids_of(mixed, "name") == 3 * IDS


@pytest.mark.parametrize(
    "name", ["a.parquet", "a.npy", "a.npz", "a.las", "a.laz", "a.xlsx", "a.fits", "a.fits.gz"]
)
def test_a_file_that_is_cut_short_is_refused(name, tmp_path):
    path = made(name, tmp_path)
    path.write_bytes(path.read_bytes()[: -path.stat().st_size // 4])
    with pytest.raises(InputError, match=f"{name}.* damaged"):
        read(path)


def test_a_parquet_page_that_fails_its_checksum_is_refused(tmp_path):
    options = {"write_page_checksum": True, "compression": "none"}
    pq.write_table(pa.table({"x": POINTS[:, 0]}), path := tmp_path / "a.parquet", **options)
    assert_array_equal(read(path)[1], POINTS[:, :1])
    path.write_bytes(path.read_bytes().replace(POINTS[100, 0].tobytes(), bytes(8)))
    with pytest.raises(InputError, match=r"may be damaged.*checksum"):
        read(path)


def test_records_of_many_members(tmp_path):
    values = np.random.default_rng(0).normal(size=(3, 784))
    np.save(tmp_path / "a.npy", values.view([(f"pixel{n}", "f8") for n in range(784)])[:, 0])
    assert_array_equal(read(tmp_path / "a.npy")[1], values)


def test_nulls_in_parquet_are_missing_values_and_spoil_no_id(tmp_path):
    table = pa.table({"x": [1, 5, None, 2], "key": [2**60 + 1, None, 3, 4]})
    pq.write_table(table, path := tmp_path / "a.parquet")
    with pytest.raises(InputError, match=r"column 'x', row 2: .*--missing drop"):
        read(path)
    found = opened(path, "--id", "key", "--missing", "drop")
    assert values_of(found)[:, 0].tolist() == [1, 5, 2]
    assert ids_of(found, "key")[:2] == [b"%d" % (2**60 + 1), b""]


def test_uuids_are_ids(tmp_path):
    key = uuid.UUID(int=2**128 - 7)
    table = pa.table({"x": [0.5, 1.5], "key": pa.array([key.bytes, None], pa.uuid())})
    pq.write_table(table, path := tmp_path / "a.parquet")
    assert ids_of(opened(path, "--id", "key"), "key") == [str(key).encode(), b""]


@pytest.mark.parametrize(
    "kind", [pa.binary(), pa.large_binary(), pa.binary(2), pa.dictionary(pa.int8(), pa.binary())]
)
def test_binary_ids_are_hexadecimal_unless_all_are_text(kind, tmp_path):
    for last, expected in [
        (b"cd", [b"ab", b"", b"cd"]),
        (b"\xff\xfe", [b"6162", b"", b"fffe"]),
        (b"c\0", [b"6162", b"", b"6300"]),
    ]:
        table = pa.table({"x": [0.5, 1.5, 4], "key": pa.array([b"ab", None, last], kind)})
        pq.write_table(table, path := tmp_path / "a.parquet", row_group_size=2)
        assert ids_of(opened(path, "--id", "key"), "key") == expected


def test_parquet_columns_may_share_a_name(tmp_path):
    columns = [POINTS[:, 0], NAMES, POINTS[:, 1] + 0.5, list(POINTS[:, 2:])]
    pq.write_table(pa.table(columns, names=["x", "x", "y", "x"]), path := tmp_path / "a.parquet")
    found = opened(path, "--id", "x_1", "--columns", "x,y,x_0")
    assert found.names == ["x", "y", "x_0"]
    assert_array_equal(values_of(found), np.add(POINTS, [0, 0.5, 0]))
    assert ids_of(found, "x_1") == IDS


def test_a_snapshot_is_read_in_the_order_of_its_numbers(tmp_path):
    for number, own in enumerate(np.split(np.arange(300), [0, 30, 30, *range(60, 300, 30)])):
        parts = {"Coordinates": POINTS[own], "Velocities": -POINTS[own], "ParticleIDs": own}
        datasets = {f"PartType1/{name}": values for name, values in parts.items() if len(own)}
        with h5py.File(save(tmp_path / f"snap.{number}.hdf5", **datasets), "r+") as file:
            file.create_group("Header").attrs["NumPart_ThisFile"] = [0, len(own)]
    paths = sorted(tmp_path.iterdir())
    found = opened(*paths, "--id", "ParticleIDs")
    assert_array_equal(values_of(found), POINTS)
    assert_array_equal(ids_of(found, "ParticleIDs"), range(300))
    assert_array_equal(read(*paths, "--dataset", "PartType1/Velocities")[1], -POINTS)

    with h5py.File(paths[1], "r+") as file:
        file.move("PartType1", "PartType0")
    with pytest.raises(InputError, match="--dataset PartType0/Coordinates, or --dataset PartType1"):
        read(*paths)
    with pytest.raises(InputError, match=r"snap\.1\.hdf5 lacks the group PartType1"):
        read(*paths, "--dataset", "PartType1/Coordinates")


def test_openpmd_positions_get_their_offsets(tmp_path):
    x, y, z = POINTS.T
    path = save(
        tmp_path / "a.h5", **{"e/position/x": x, "e/position/z": z, "e/positionOffset/x": y}
    )
    with h5py.File(path, "r+") as file:
        file.attrs["openPMD"] = "1.1.0"
        file["e/position/x"].attrs["unitSI"] = 0.5
        file.create_group("e/positionOffset/z").attrs.update(value=3, unitSI=2)
    assert_array_equal(read(path, "--dataset", "e/position")[1].T, [x / 2 + y, z + 6])


def test_one_of_several_frames_must_be_chosen(tmp_path):
    NAMED["table.h5"](path := tmp_path / "a.h5")
    FRAME[["z"]].to_hdf(path, key="other")
    with pytest.raises(
        InputError, match="holds the frame 'df', the frame 'other'; give --dataset df"
    ):
        read(path)
    assert read(path, "--dataset", "other")[0] == ["z"]


def test_a_frame_cannot_make_its_reader_call_anything(tmp_path):
    NAMED["table.h5"](path := tmp_path / "a.h5")
    with h5py.File(path, "r+") as file:
        file["df"].attrs["non_index_axes"] = np.bytes_(pickle.dumps([(1, range(3))], 0))
    with pytest.raises(InputError, match="cannot read the pandas frame"):
        read(path)


def test_results_in_each_format_carry_the_ids(tmp_path):
    names = ["=1+1", "é", *NAMES[2:]]
    FRAME.assign(name=names).to_csv(path := tmp_path / "a.csv")
    for name in ("lof.csv", "lof.parquet", "lof.h5"):
        command("scores", path, "--id", "name", "-o", tmp_path / name)
    lof, table = lof_scores(POINTS).tolist(), pq.read_table(tmp_path / "lof.parquet")
    assert table.to_pydict() == {"row": list(range(300)), "lof": lof, "name": names}
    assert b'"k": 20' in table.schema.metadata[b"dtolf"]
    assert read_csv(tmp_path / "lof.csv")["name"] == ["'=1+1", *names[1:]]
    assert [name.decode() for name in load(tmp_path / "lof.h5", "name")] == names
    command("pairs", path, "--id", "name", "--within", 0, "-o", tmp_path / "none.parquet")
    assert pq.read_table(tmp_path / "none.parquet").shape == (0, 5)


def test_any_names_of_columns_can_be_written_to_hdf5(tmp_path):
    table = dict(zip(["m/s", "m_s", "."], POINTS.T, strict=True))
    output.write_table(path := tmp_path / "a.h5", [table], 300, {})
    assert_array_equal([load(path, name) for name in ("m_s", "m_s_1", "_")], POINTS.T)


def test_parquet_does_not_depend_on_the_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(output, "_GROUP_CELLS", 70)
    for name, edges in [("a.parquet", []), ("b.parquet", [0, 5, 140, 290])]:
        blocks = ({"x": part} for part in np.split(POINTS[:, 0], edges))
        output.write_table(tmp_path / name, blocks, 300, {})
    assert (tmp_path / "a.parquet").read_bytes() == (tmp_path / "b.parquet").read_bytes()
    assert_array_equal(read(tmp_path / "b.parquet")[1], POINTS[:, :1])


def test_libraries_are_loaded_only_for_files_that_need_them(tmp_path):
    code = (
        "import sys; from dtolf_mpi.cli.main import main\n"
        "LIBRARIES = {'astropy', 'hdf5plugin', 'laspy', 'pandas', 'pyarrow', 'python_calamine'}\n"
        "try: main()\n"
        "finally: print('loaded:', *sorted(LIBRARIES & set(sys.modules)))"
    )
    for line, loaded in [
        ("outliers a.npy -o top.csv", ""),
        ("pairs blosc.h5 -o top.csv", " hdf5plugin"),
        ("scores a.csv --id name -o lof.parquet", " pyarrow"),
        ("scores a.parquet --id day -o lof.csv", " pyarrow"),
        ("pairs columns.h5 --id name --within 9 -o all.csv", ""),
        ("outliers a.jsonl --id name -o top.csv", " pyarrow"),
    ]:
        name = line.split()[1]
        made(name, tmp_path)
        done = run(
            sys.executable, "-c", code, *line.split(), cwd=tmp_path, env={"HDF5_PLUGIN_PATH": "."}
        )
        assert done.stdout.endswith(f"loaded:{loaded}\n")


@pytest.mark.parametrize(
    ("name", "module", "library"),
    [
        ("a.fits", "astropy.io.fits", "astropy"),
        ("a.laz", "lazrs", "lazrs"),
        ("a.las", "laspy", "laspy"),
        ("a.xlsx", "python_calamine", "python-calamine"),
    ],
)
def test_a_missing_library_is_named(name, module, library, tmp_path, monkeypatch):
    NAMED[name](tmp_path / name)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=f"needs {library} .* extra 'all'"):
        read(tmp_path / name)


def test_csv_reads_back_exactly_and_as_floats(tmp_path):
    floats = np.random.default_rng(0).integers(2**64, size=1000, dtype=np.uint64).view("f8")
    floats[:8] = np.nan, np.inf, -np.inf, -0.0, 5e-324, 1e-5, 1e15, -7
    table = {
        "any": floats,
        "whole": np.arange(-500.0, 500),
        "single": np.float32(0.1) * np.arange(1000, dtype="f4"),
        "round": np.outer(10.0 ** np.arange(-25, 25), np.arange(-10, 10)).ravel(),
        "hash": floats.view(np.uint64).astype(">u8"),
    }
    output.write_table(tmp_path / "a.csv", [table], 1000, {})
    assert pd.read_csv(tmp_path / "a.csv").dtypes.tolist() == ["f8"] * 4 + ["u8"]
    for name, cells in read_csv(tmp_path / "a.csv").items():
        assert_array_equal(list(map(table[name].dtype.type, cells)), table[name])


def test_csv_quotes_text_and_disarms_formulas(tmp_path):
    kept = ["plain", "", "a,b", 'a "b"', '"', "a\nb", "a\rb", " é", "-1.5", "a=b"]
    formulas = ["=1+1", "+a", "-a", "@a", " =a", "\u00a0=a", "\ta", "\ra", '=f("a",1)']
    texts = np.array([*map(str.encode, kept + formulas), b"\xff"])
    table = {"is_empty": texts == b"", "=a,b": texts}
    output.write_table(path := tmp_path / "a.csv", [table], len(texts), {})
    assert read_csv(path)["'=a,b"] == [*kept, *(f"'{text}" for text in formulas), "\ufffd"]


def test_netcdf_variables_that_are_still_growing_or_out_of_range(tmp_path):
    import netCDF4

    with netCDF4.Dataset(path := tmp_path / "a.nc", "w") as file:
        file.createDimension("obs", None)
        file.createVariable("a", "f8", "obs")[:200] = POINTS[:200, 0]
        file.createVariable("b", "f8", "obs")[:] = POINTS[:, 2]
        file["a"].units, file["b"].units, file["b"].valid_max = "degrees_east", "degrees_N", 0.9
    rows = opened(path, "--missing", "drop")
    assert (rows.names, rows.input_starts[-1]) == (["longitude", "latitude"], 300)
    assert_array_equal(values_of(rows), POINTS[:200][POINTS[:200, 2] <= 0.9][:, [0, 2]])
    assert len(read(path, "--columns", "b", "--missing", "drop")[1]) == (POINTS[:, 2] <= 0.9).sum()


def test_a_grid_is_no_table(tmp_path):
    import netCDF4

    with netCDF4.Dataset(path := tmp_path / "a.nc", "w") as file:
        for name, size in [("lat", 300), ("lon", 3)]:
            file.createDimension(name, size)
            file.createVariable(name, "f8", name)[:] = np.arange(size) / 10
        file.createVariable("sst", "f8", ("lat", "lon"))[:] = POINTS
    with pytest.raises(InputError, match="holds a grid"):
        read(path)


def test_flat_arrays_that_rival_a_wide_one_are_asked_about(tmp_path):
    np.savez(path := tmp_path / "a.npz", x=POINTS[:, 0], z=POINTS[:, 2], errors=POINTS)
    with pytest.raises(InputError, match="--dataset errors, or --dataset / for x, z"):
        read(path)
    assert_array_equal(read(path, "--columns", "z,x")[1], POINTS[:, [2, 0]])


@pytest.mark.parametrize("lists", [[[7, 8]] * 300, [[0.5]] * 300])
def test_a_list_of_tags_does_not_displace_measurements(lists, tmp_path):
    FRAME.assign(tags=lists).to_parquet(path := tmp_path / "a.parquet")
    with pytest.raises(InputError, match="--columns x,y,z to leave it out, or --columns tags"):
        read(path)


def test_points_in_different_projections_are_refused(tmp_path):
    import geopandas

    NAMED["wkb.parquet"](first := tmp_path / "a.parquet")
    for crs in (3857, 4326):
        geopandas.read_parquet(first).to_crs(crs).to_parquet(second := tmp_path / "b.parquet")
        with pytest.raises(InputError, match="different reference systems"):
            command("pairs", first, "--against", second, "--columns", "geometry")


def test_gaps_in_las_and_in_ascii_fits(tmp_path):
    import laspy
    from astropy.io import fits

    cloud = laspy.create(point_format=6)
    cloud.add_extra_dim(laspy.ExtraBytesParams("height", "i2", no_data=[-7]))
    cloud.x, cloud.height = [1.0, 2, 3], [5, -7, 6]
    cloud.write(tmp_path / "a.las")
    column = fits.Column("height", "I4", null="-7", array=[5, -7, 6])
    fits.TableHDU.from_columns([column]).writeto(tmp_path / "a.fits")
    for path in tmp_path.iterdir():
        assert read(path, "--columns", "height", "--missing", "drop")[1].tolist() == [[5], [6]]

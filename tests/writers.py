"""One table in every format and layout, written by the tools that users write it with."""

import h5py
import hdf5plugin
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from running import save

RANDOM = np.random.default_rng(0)
# Multiples of 2^-12, which a LAS file's integers and a spreadsheet's 16 digits hold exactly.
POINTS = np.column_stack(
    [RANDOM.normal(size=300), RANDOM.integers(50, size=300), RANDOM.random(300)]
)
POINTS = np.rint(POINTS * 4096) / 4096
NAMES = [f"{row:04}" for row in range(300)]
IDS = list(map(str.encode, NAMES))
FRAME = pd.DataFrame(
    {"x": POINTS[:, 0], "name": NAMES, "y": POINTS[:, 1].astype(int), "z": POINTS[:, 2]}
).assign(day=pd.Timestamp("2024-05-06"), seen=True, label=POINTS[:, 1].astype(int) % 2)
RECORDS = np.rec.fromarrays([*POINTS.T, np.array(NAMES, "S")], names="x,y,z,name")
TENSORS = pa.FixedShapeTensorArray.from_numpy_ndarray(POINTS.reshape(-1, 3, 1))
COLUMNS = {name: RECORDS[name] for name in RECORDS.dtype.names}


def astropy_table():
    from astropy.table import Table

    return Table.from_pandas(FRAME.drop(columns="day"))


def ascii_fits(path):
    from astropy.io import fits

    columns = [fits.Column(name, "D25.17", array=COLUMNS[name]) for name in "xyz"]
    fits.TableHDU.from_columns([*columns, fits.Column("name", "A4", array=NAMES)]).writeto(path)


def fits_image(path):
    from astropy.io import fits

    fits.writeto(path, POINTS)


def las(path):
    import laspy

    cloud = laspy.create(point_format=6 if path.suffix == ".laz" else 3)
    cloud.header.scales, cloud.header.offsets = [2**-12] * 3, [-8, 0, 1]
    cloud.x, cloud.y, cloud.z = POINTS.T
    cloud.intensity = np.arange(300) * 7 % 250
    cloud.write(path)


def netcdf(path):
    import netCDF4

    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("obs", None)
        file.createDimension("letters", 4)
        file.createDimension("edges", 2)
        file.createVariable("x", "f8", "obs", zlib=True, chunksizes=[64])[:] = POINTS[:, 0]
        file.createVariable("y", "i2", "obs")[:] = POINTS[:, 1]
        packed = file.createVariable("z", "i2", "obs")
        packed.scale_factor, packed.add_offset = 2.0**-12, 0.5
        packed[:] = POINTS[:, 2]
        file.createVariable("name", "S1", ("obs", "letters"))[:] = [list(name) for name in NAMES]
        file.createVariable("time", "f8", "obs")[:] = RANDOM.random(300)
        file["time"].units = "days since 2024-01-01"
        file.createVariable("time_bnds", "f8", ("obs", "edges"))[:] = POINTS[:, :2]
        file.createVariable("crs", "i4")


def geoparquet(encoding):
    def write(path):
        import geopandas

        places = geopandas.points_from_xy(*POINTS.T, crs="EPSG:32633")
        frame = geopandas.GeoDataFrame({"name": NAMES, "area": POINTS[::-1, 0]}, geometry=places)
        frame.to_parquet(path, geometry_encoding=encoding)

    return write


def hive(path):
    table = pa.Table.from_pandas(FRAME.assign(year=2020 + np.arange(300) // 70))
    pq.write_to_dataset(table, path, partition_cols=["year"])
    (path / "_SUCCESS").touch()


def aligned(path):
    path.write_text(FRAME.drop(columns="day").to_string(float_format="%.12f"))


def by_r(separator):
    def write(path):
        named = FRAME[["x", "name", "y", "z"]].set_axis([f"r{row}" for row in FRAME.index])
        named.to_csv(path, sep=separator, index_label=False, quoting=2)

    return write


def matlab(path):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, kind, values in [
            ("X", "double", POINTS.T),
            ("y", "double", POINTS.T[:1]),
            ("note", "char", np.ones((9, 2), np.uint16)),
            ("#refs#/a", "double", POINTS),
        ]:
            file.create_dataset(name, data=values, compression="gzip")
            file[name].attrs["MATLAB_class"] = np.bytes_(kind)


def behind_a_user_block(path):
    with h5py.File(path, "w", userblock_size=1024) as file:
        file["points"] = POINTS


def blosc(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("points", data=POINTS, **hdf5plugin.Blosc())


def by_column(path):
    columns = {f"stars/{name}": RECORDS[name] for name in "xyz"}
    save(path, **columns, **{"stars/name": np.array(NAMES, h5py.string_dtype())})


def with_vectors(cells):
    return pd.DataFrame({"n_chars": np.arange(300) * 37 % 101, "v": cells})


NAMED = {
    "a.csv": FRAME.to_csv,
    "a.tsv.gz": lambda path: FRAME.to_csv(path, sep="\t"),
    "utf16.txt": lambda path: FRAME.to_csv(path, sep="\t", encoding="utf-16"),
    "aligned.txt": aligned,
    "r.csv": by_r(","),
    "r.txt": by_r(" "),
    "a.ecsv": lambda path: astropy_table().write(path),
    "commas.ecsv": lambda path: astropy_table().write(path, delimiter=","),
    "a.jsonl": lambda path: FRAME.to_json(
        path, orient="records", lines=True, double_precision=15, date_format="iso"
    ),
    "a.xlsx": lambda path: FRAME.to_excel(path, startrow=2, startcol=1),
    "a.parquet": lambda path: FRAME.to_parquet(path, row_group_size=70),
    "folder": hive,
    "wkb.parquet": geoparquet("WKB"),
    "geoarrow.parquet": geoparquet("geoarrow"),
    "a.fits": lambda path: astropy_table().write(path),
    "a.fits.gz": lambda path: astropy_table().write(path),
    "ascii.fits": ascii_fits,
    "a.las": las,
    "a.laz": las,
    "a.nc": netcdf,
    "records.npy": lambda path: np.save(path, RECORDS),
    "columns.npz": lambda path: np.savez_compressed(path, **COLUMNS),
    "records.h5": lambda path: save(path, stars=RECORDS),
    "columns.h5": by_column,
    "table.h5": lambda path: FRAME.to_hdf(
        path, key="df", format="table", data_columns=["z"], complib="blosc", complevel=1
    ),
    "fixed.h5": lambda path: FRAME.drop(columns="day").to_hdf(
        path, key="df", complib="blosc", complevel=1
    ),
}
WITHOUT_IDS = "fixed.h5", "a.las", "a.laz"
PLAIN = {
    "a.npy": lambda path: np.save(path, POINTS),
    "fortran.npy": lambda path: np.save(path, np.asfortranarray(POINTS.astype(">f8"))),
    "big_endian.h5": lambda path: save(path, POINTS.astype(">f8")),
    "user_block.h5": behind_a_user_block,
    "a.npz": lambda path: np.savez(path, X=POINTS, y=np.arange(300) % 2),
    "fortran.npz": lambda path: np.savez_compressed(path, np.asfortranarray(POINTS)),
    "unnamed.csv": pd.DataFrame(POINTS).to_csv,
    "a.xyz": lambda path: np.savetxt(path, POINTS, "%18.12f"),
    "lists.parquet": with_vectors(list(POINTS)).to_parquet,
    "tensors.parquet": lambda path: pq.write_table(pa.table({"v": TENSORS}), path),
    "spelled.parquet": with_vectors(list(map(str, POINTS.tolist()))).to_parquet,
    "lists.csv": with_vectors(POINTS.tolist()).to_csv,
    "printed.csv": with_vectors([np.array2string(p, 30, 12) for p in POINTS]).to_csv,
    "lists.jsonl": lambda path: with_vectors(POINTS.tolist()).to_json(
        path, orient="records", lines=True, double_precision=15
    ),
    "image.fits": fits_image,
    "a.mat": matlab,
    "blosc.h5": blosc,
}


INPUTS = NAMED | PLAIN


def made(name, folder):
    INPUTS[name](folder / name)
    return folder / name

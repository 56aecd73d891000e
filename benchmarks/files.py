"""Writing rows in each format, and the least that its library needs to read them again."""

import numpy as np

LAS_STEP = 2.0**-16


def columns_of(points):
    return {f"x{number}": column for number, column in enumerate(points.T)}


def arrow_table(points):
    import pyarrow

    return pyarrow.table(columns_of(points))


def write_csv(points, path):
    import pyarrow.csv

    pyarrow.csv.write_csv(arrow_table(points), path)


def write_parquet(points, path):
    import pyarrow.parquet

    pyarrow.parquet.write_table(arrow_table(points), path)


def write_folder(points, path):
    for number, part in enumerate(np.array_split(points, 50)):
        (own := path / f"day={number:02}").mkdir(parents=True)
        write_parquet(part, own / "part-0.parquet")


def write_fits(points, path):
    from astropy.table import Table

    Table(columns_of(points)).write(path)


def write_netcdf(points, path):
    import netCDF4

    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("obs", len(points))
        for name, column in columns_of(points).items():
            file.createVariable(name, "f8", "obs", fill_value=-1e20)[:] = column


def write_las(points, path):
    import laspy

    cloud = laspy.create(point_format=6)
    cloud.header.scales, cloud.header.offsets = [LAS_STEP] * 3, [0, 0, 0]
    cloud.x, cloud.y, cloud.z = points.T
    cloud.write(path)


WRITERS = {
    ".npy": lambda points, path: np.save(path, points),
    ".csv": write_csv,
    ".parquet": write_parquet,
    ".folder": write_folder,
    ".fits": write_fits,
    ".nc": write_netcdf,
    ".las": write_las,
    ".laz": write_las,
}

_LAS = "import laspy; laspy.read(path).xyz"
_PARQUET = "import pyarrow.parquet; pyarrow.parquet.read_table(path)"
# The import counts too, since no reader can do without it.
BARE_READS = {
    ".npy": "numpy.load(path)",
    ".csv": "import pyarrow.csv; pyarrow.csv.read_csv(path)",
    ".parquet": _PARQUET,
    ".folder": _PARQUET,
    ".fits": "from astropy.io import fits; fits.getdata(path, memmap=False)",
    ".nc": "import netCDF4; [each[:] for each in netCDF4.Dataset(path).variables.values()]",
    ".las": _LAS,
    ".laz": _LAS,
}

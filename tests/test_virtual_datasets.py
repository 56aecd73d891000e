"""HDF5 itself reads zeros, or another folder's file, where a virtual dataset's source is absent."""

import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from opening import read
from running import load, run, save

from dtolf_mpi import InputError, lof_scores


def virtual(path, shape, tiles):
    layout = h5py.VirtualLayout(shape, "f8")
    for place, source in tiles:
        layout[place] = source
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("points", layout)
    return path


@pytest.fixture
def joined(tmp_path, points):
    (tmp_path / "data").mkdir()
    tiles = []
    for number, part in enumerate(np.split(points, 100)):
        save(tmp_path / "data" / f"{number}.h5", part)
        source = h5py.VirtualSource(f"{number}.h5", "points", (6, 2))
        tiles.append((slice(6 * number, 6 * number + 6), source))
    return virtual(tmp_path / "data" / "joined.h5", points.shape, tiles)


def test_more_sources_than_file_descriptors(joined, points, tmp_path):
    run("sh", "-c", f"ulimit -n 40; dtolf scores {joined} -o lof.h5", cwd=tmp_path)
    assert_array_equal(load(tmp_path / "lof.h5", "lof"), lof_scores(points))


def test_a_missing_source_is_not_taken_from_the_current_folder(joined, tmp_path):
    (tmp_path / "data" / "42.h5").rename(tmp_path / "42.h5")
    done = run("dtolf", "outliers", joined, cwd=tmp_path, ranks=2, status=2)
    assert "data/42.h5: No such file" in done.stderr


def test_a_source_is_an_input_too(joined):
    done = run("dtolf", "scores", joined, "-o", joined.with_name("3.h5"), status=2)
    assert "it is an input" in done.stderr


def test_columns_and_slices_of_sources_are_put_in_place_and_gaps_are_refused(tmp_path, points):
    save(tmp_path / "stored.h5", x=points[:, 0], both=points)
    x = h5py.VirtualSource("stored.h5", "x", (600,))
    both = h5py.VirtualSource("stored.h5", "both", (600, 2))
    path = virtual(tmp_path / "v.h5", (600, 2), [(np.s_[:, 1], x), (np.s_[:500, 0], both[100:, 1])])
    expected = np.column_stack([points[100:, 1], points[:500, 0]])
    assert_array_equal(read(path, "--missing", "drop")[1], expected)
    with pytest.raises(InputError, match="column 0, row 500: the virtual dataset has no source"):
        read(path)


def test_a_percent_sign_in_a_source_is_read_as_hdf5_reads_it(tmp_path, points):
    save(tmp_path / "50%.h5", points)
    source = h5py.VirtualSource("50%%.h5", "points", points.shape)
    path = virtual(tmp_path / "v.h5", points.shape, [(np.s_[:], source)])
    assert_array_equal(load(path), points)
    assert_array_equal(read(path)[1], points)


def test_a_source_that_may_grow_is_refused_with_the_remedy(tmp_path, points_file):
    rows, layout = np.s_[: h5py.h5s.UNLIMITED], h5py.VirtualLayout((600, 2), "f8", (None, 2))
    layout[rows] = h5py.VirtualSource(points_file, "points", (600, 2), maxshape=(None, 2))[rows]
    with h5py.File(tmp_path / "v.h5", "w") as file:
        file.create_virtual_dataset("points", layout)
    with pytest.raises(InputError, match="give the source files as inputs"):
        read(tmp_path / "v.h5")


def test_interleaved_and_shortened_sources_are_refused(tmp_path, points_file):
    for place, rows in [(np.s_[::2], 600), (np.s_[:700], 700)]:
        source = h5py.VirtualSource(points_file.name, "points", (rows, 2))
        with pytest.raises(InputError, match="give the source files as inputs"):
            read(virtual(tmp_path / "v.h5", (1200, 2), [(place, source)]))

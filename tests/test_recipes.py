"""Each recipe of the manual runs as it is written, and finds what was planted."""

import json
import re
import shlex
from pathlib import Path

import h5py
import laspy
import numpy as np
import pandas as pd
import pytest
from astropy.table import Table
from numpy.testing import assert_allclose, assert_array_equal
from opening import command
from running import load

from dtolf_mpi.cli.examples import EXAMPLES
from dtolf_mpi.cli.main import make_parser

SECTIONS = (Path(__file__).parent.parent / "docs/tasks.md").read_text().split("\n## ")[1:]
RECIPES = {
    section.partition("\n")[0]: re.findall(r"^dtolf (.*)", section, re.MULTILINE)
    for section in SECTIONS
}


@pytest.fixture
def random(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return np.random.default_rng(0)


def follow(title):
    for line in RECIPES[title]:
        command(*shlex.split(line))


def test_species(random):
    homes = np.repeat([[50, 10], [40, -3], [60, 15]], 100, axis=0)
    places = homes + random.uniform(-0.5, 0.5, (300, 2))
    places[7] = places[150] + 0.01  # among the second species, where it would not stand out
    records = pd.DataFrame(places, columns=["decimalLatitude", "decimalLongitude"])
    records.assign(species=np.repeat(["oak", "pine", "birch"], 100)).to_csv(
        "records.csv", index=False
    )
    follow("Misplaced records per species")
    first = json.loads(Path("misplaced.geojson").read_text())["features"][0]
    assert (first["properties"]["row"], first["properties"]["species"]) == (7, "oak")
    assert_allclose(first["geometry"]["coordinates"], places[7, ::-1])
    lines = Path("records.csv").read_text().splitlines()
    assert Path("placed.csv").read_text().splitlines() == lines[:8] + lines[9:]


def test_point_cloud(random):
    points = random.random((3000, 3)) * [3, 3, 0.05]
    points[::500, 2] = 5 * np.arange(1, 7)
    scan = laspy.create(point_format=3)
    scan.x, scan.y, scan.z, scan.intensity = *points.T, np.arange(3000)
    scan.write("scan.laz")
    follow("A noisy point cloud")
    assert_array_equal(laspy.read("clean.laz").intensity, np.flatnonzero(np.arange(3000) % 500))
    assert sorted(pd.read_csv("noise.csv")["intensity"]) == list(range(0, 3000, 500))


def test_table(random):
    values = random.normal([10, 150, 1000], [30, 40, 300], (2000, 3))
    values[1234, 0], values[5, 1] = 1301, np.nan
    flights = pd.DataFrame(values, columns=["dep_delay", "air_time", "miles"]).assign(carrier="HA")
    flights.to_parquet("flights.parquet")
    flights[1230:1240].to_parquet("today.parquet", index=False)
    follow("Odd rows of a table")
    odd, scored = pd.read_csv("odd.csv"), pd.read_csv("scored.csv")
    assert (odd["row"][0], odd["carrier"][0], len(odd)) == (1234, "HA", 50)
    assert scored["global_distance"][4] == odd["global_distance"][0]
    assert "dep_delay 1,301" in Path("odd.html").read_text()


def test_sky(random):
    Table({"ra": [10, 359.9999, 200], "dec": [5.0, 0, -80], "g": [1.5, 2, 3]}).write("optical.fits")
    Path("radio.csv").write_text("flux,DEJ2000,RAJ2000\n0.5,0,0.0001\n7.5,5.001,10\n")
    follow("A sky cross-match")
    found = pd.read_csv("matches.csv")[["row_b", "distance", "g_a", "flux_b"]]
    none = np.nan
    assert_allclose(
        found, [[none, none, 1.5, none], [0, 0.72, 2, 0.5], [none, none, 3, none]], 1e-6
    )


def test_texts(random):
    cat, dog, bird = np.eye(8)[:3]
    train = {"text": ["a cat", "a dog", "the cat"], "embedding": [cat, dog, cat + bird / 10]}
    pd.DataFrame(train).to_parquet("train.parquet")
    test = {"text": ["the dog", "a bird"], "embedding": [dog + cat / 10, bird]}
    pd.DataFrame(test).to_parquet("test.parquet")
    hashes = [f"{2**bits - 1:016x}" for bits in (0, 40, 3)]
    pd.DataFrame({"path": [*"abc"], "hash": hashes}).to_csv("hashes.csv", index=False)
    follow("Duplicate texts, and leakage")
    assert pd.read_csv("closest.csv").loc[0, ["text_a", "text_b"]].tolist() == ["a cat", "the cat"]
    assert pd.read_parquet("unique.parquet")["text"].tolist() == ["a cat", "a dog"]
    assert pd.read_parquet("nearly_unique.parquet")["text"].tolist() == ["a cat", "a dog"]
    (removed,) = pd.read_csv("removed.csv").to_numpy().tolist()
    assert removed[:2] + removed[3:] == [2, 0, "the cat", "a cat"]
    assert pd.read_parquet("unseen.parquet")["text"].tolist() == ["a bird"]
    assert pd.read_csv("distinct.csv")["path"].tolist() == ["a", "b"]


def test_friends_of_friends(random):
    with h5py.File("snapshot.hdf5", "w") as file:
        file.create_group("Header").attrs["BoxSize"] = 10.0
        file["PartType1/Coordinates"] = [[x, 1, 1] for x in (0.05, 5, 9.9, 9.75, 7, 7.1)]
    follow("Friends-of-friends")
    found = [load("haloes.h5", name).tolist() for name in ("row", "group", "size")]
    assert found == [[0, 2, 3, 4, 5], [0, 0, 0, 4, 4], [3, 3, 3, 2, 2]]


def test_every_recipe_has_a_test_above():
    assert re.findall(r'follow\("(.*)"\)', Path(__file__).read_text()) == list(RECIPES)


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_examples_of_each_help_are_accepted(name, capsys):
    with pytest.raises(SystemExit):
        make_parser().parse_args([name, "--help"])
    lines = re.findall(r"dtolf (.*)", capsys.readouterr().out.partition("examples:")[2])
    assert {make_parser().parse_args(shlex.split(line)).command for line in lines} == {name}

"""Groups, matches and duplicates by their definitions, and checks of the product against those.

The references start from the oracle's sorted list of all close pairs of rows.
"""

from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
import oracle
import pandas as pd
import pytest
from cases import make_pair_case
from numpy.testing import assert_array_equal
from opening import printed
from running import own_part, read
from scipy.sparse import coo_array, csgraph

from dtolf_mpi import InputError, closest_pairs, connected_groups, deduplicate, match
from dtolf_mpi.data.metric import Metric
from dtolf_mpi.pairs.chunks import sort_groups
from dtolf_mpi.pairs.dedup import find_removed
from dtolf_mpi.pairs.groups import GroupSettings, find_groups
from dtolf_mpi.pairs.joining import RadiusSettings
from dtolf_mpi.pairs.match import MatchSettings, find_matches


def close_pairs(inputs, **options):
    pairs = oracle.pairs(inputs, **options)
    return list(
        zip(*(pairs[name].tolist() for name in ("row_a", "row_b", "distance")), strict=True)
    )


def groups(pairs, sizes):
    """(group, row, size) for each paired row. A second input's rows follow those of the first."""
    a, b = (np.array([pair[side] for pair in pairs], int) for side in (0, 1))
    b, total = b + sum(sizes[:-1]), sum(sizes)
    parts = csgraph.connected_components(coo_array((a * 0 + 1, (a, b)), (total, total)), False)[1]
    firsts, counts = np.unique(parts, return_index=True)[1], np.bincount(parts)
    return sorted((firsts[parts[row]], row, counts[parts[row]]) for row in {*a, *b})


def matches(pairs, one_to_one=False):
    found, used = {}, set()
    for a, b, distance in pairs:
        if a not in found and not (one_to_one and b in used):
            found[a] = a, b, distance
            used.add(b)
    return sorted(found.values())


def removed(pairs, is_crossing=False):
    """(row, kept row, distance) for each removed row."""
    found = {}
    for kept, row, distance in sorted((b, a, d) if is_crossing else (a, b, d) for a, b, d in pairs):
        if row not in found and (is_crossing or kept not in found):
            found[row] = row, kept, distance
    return sorted(found.values())


def lines(blocks, comm=None):
    own = [
        line for block in blocks for line in zip(*(each.tolist() for each in block), strict=True)
    ]
    return comm.allreduce(own) if comm else own


def make_case(seed):
    """Rows with ties and copies, and a radius that is exactly the distance of some pair."""
    random, case = np.random.default_rng([seed, 2]), make_pair_case(seed)
    points = np.concatenate(case.inputs)[:200]
    if seed % 3 == 0:  # two piles, of which most rows are never sent
        points[random.random(len(points)) < 0.3] = points[-1]
        points[random.random(len(points)) < 0.2] = points[len(points) // 2]
    options = {name: own for name, own in case.options.items() if name not in ("top", "distinct")}
    distances = np.unique(oracle.pairs([points], **options | {"within": None})["distance"])
    place = int(len(distances) * random.choice([0, 0.003, 0.02, 0.1, 0.6]))
    return points, options | {"within": distances[place]}, min(case.partitions, 4)


@contextmanager
def in_small_parts(seed):
    """So that small inputs have many chunks, batches and pieces, and take each way."""
    rows = [(2, 16), (8, 60), (30, 30), (2**10, 2**13)][seed // 2 % 4]
    with (
        patch.multiple("dtolf_mpi.pairs.dedup", _TREE_ROWS=rows, _BLOCK_ROWS=(16, max(rows))),
        patch.multiple("dtolf_mpi.pairs.dedup", _BAND_ROWS=rows, _DENSE=seed % 3, _FEW_PAIRS=0),
        patch("dtolf_mpi.pairs.thinning._HEAD", 7),
        patch("dtolf_mpi.pairs.chunks.PIECE_ROWS", 2 * rows[1]),
        patch("dtolf_mpi.pairs.partners.PIECE_ROWS", 4 * rows[1]),
        patch("dtolf_mpi.pairs.partners._DENSE", seed % 2),
        patch("dtolf_mpi.pairs.forest._LEAST_BATCH", 50),
        patch("dtolf_mpi.pairs.match._FEW_PARTNERS", [-1, 999, 999][seed % 3]),
        patch("dtolf_mpi.search.collector.RUN_PAIRS", 300),
    ):
        yield


def questions(seed):
    """Each job of a case: its name, its inputs, the function that answers it, and the answer."""
    points, options, _ = make_case(seed)
    given = options | {"metric": Metric(options["metric"])}
    given["engine"] = ["boxes", "blocks"][seed // 7 % 2]
    distinct, halves = seed % 5 == 0, np.split(points, [len(points) * (1 + seed % 2) // 3])

    def grouped(datasets, _):
        found = find_groups(datasets, GroupSettings(**given, distinct=distinct))
        count, blocks = sort_groups(found, len(points))
        table = lines(blocks)
        assert count == len(table)
        return table

    def thinned(datasets, comm):
        return lines(find_removed(datasets, RadiusSettings(**given)), comm)

    def matched(one_to_one):
        settings = MatchSettings(**given, one_to_one=one_to_one)
        return lambda datasets, comm: lines(find_matches(datasets, settings), comm)

    for inputs in ([points], halves):
        pairs, sizes = close_pairs(inputs, **options), list(map(len, inputs))
        linked = close_pairs(inputs, **options, distinct=True) if distinct else pairs
        yield f"groups{len(inputs)}", inputs, grouped, groups(linked, sizes)
        yield f"dedup{len(inputs)}", inputs, thinned, removed(pairs, len(inputs) == 2)
    yield "match", halves, matched(False), matches(pairs)
    yield "one-to-one", halves, matched(True), matches(pairs, one_to_one=True)


def check(seed, comm=None):
    partitions = make_case(seed)[2]
    with in_small_parts(seed):
        for name, inputs, answer, expected in questions(seed):
            found = answer(read(inputs, comm, 1 + seed % 2, partitions=partitions), comm)
            assert_array_equal(found, expected, f"{name}, seed {seed}")


def check_resumed(seed, folder, comm):
    """All ranks do each job and lose half of its tasks, and fewer finish it. Counts the rest."""
    fewer, resumed = comm.Split(comm.rank > 0), 0
    with in_small_parts(seed):
        for name, inputs, answer, expected in questions(seed):
            (checkpoint := folder / f"{name}-{seed}").mkdir(exist_ok=True)
            answer(read(inputs, comm, 1, checkpoint, partitions=2), comm)
            comm.Barrier()
            tasks = sorted(path for path in checkpoint.iterdir() if path.name.count("-") > 2)
            comm.Barrier()
            for path in tasks[seed % 2 :: 2] if comm.rank == 0 else ():
                path.unlink()
            comm.Barrier()
            if comm.rank > 0:
                datasets = read(inputs, fewer, 2, checkpoint, partitions=2)
                assert_array_equal(answer(datasets, fewer), expected, f"{name}, seed {seed}")
                resumed += datasets[0].job.monitor.counts["resumed"]
    return resumed


def make_frame(random, rows):
    """A grid with ties and copies, one large group and many small ones, and some missing values."""
    frame = pd.DataFrame(random.integers(9, size=(rows, 2)) * 1.0, columns=["x", "y"])
    frame["kind"] = [f"k{n}" for n in random.integers(9, size=rows) * (random.random(rows) < 0.5)]
    frame["name"] = [f"n{row}" for row in range(rows)]
    frame.loc[random.random(rows) < 0.05, "x"] = np.nan
    return frame.set_axis(pd.Index(frame.index[::-1] * 2 + 1, name="label"))


def pairs_of_frames(frames, by, **options):
    """The close pairs in the frames' own row numbers, with each group as an input of its own."""
    found = []
    for kind in frames[0]["kind"].unique() if by else [None]:
        rows = [np.flatnonzero(f["x"].notna() & ((f["kind"] == kind) | (not by))) for f in frames]
        if all(map(len, rows)):
            inputs = [f[["x", "y"]].to_numpy()[own] for f, own in zip(frames, rows, strict=True)]
            found += [(rows[0][a], rows[-1][b], d) for a, b, d in close_pairs(inputs, **options)]
    return sorted(found, key=lambda pair: (pair[2], *pair[:2]))


def check_rank_without_rows(comm):
    """Rank 0 passes no rows, but is dealt the groups, and must name any fault in them."""
    frame = pd.DataFrame({"lat": [1.0, 1.0, 99.0], "lon": 2.0, "kind": ["a", "a", "b"]})
    own = frame.iloc[own_part(np.arange(3), comm)]
    assert connected_groups(own, 0, comm, by="kind", metric="hamming").row.tolist() == [0, 1]
    with pytest.raises(InputError, match=r"row \d.*latitude"):
        connected_groups(own, "1m", comm, by="kind")


def check_frames(seed, comm=None):
    """The public functions, with ids, labels, dropped rows and keys."""
    random, metric = np.random.default_rng(seed), ["euclidean", "hamming"][seed % 4 == 3]
    both, within = [make_frame(random, rows) for rows in (120, 70)], 0.5 if seed % 4 == 3 else 1
    options = {"comm": comm, "id": "name", "missing": "drop", "metric": metric}

    def whole(found):
        return pd.concat(comm.allgather(found.to_pandas())) if comm else found.to_pandas()

    def own(frame):
        return frame.iloc[own_part(np.arange(len(frame)), comm)]

    def assert_names(table, column, rows):
        assert table[column].tolist() == [f"n{row}" for row in rows]

    for frames, by in [(both[:1], None), (both, None), (both[:1], "kind"), (both, "kind")]:
        a, b, is_crossing = frames[0], frames[-1], len(frames) == 2
        pairs = pairs_of_frames(frames, by, within=within, metric=metric)
        given = options | {"by": by, "against": own(b) if is_crossing else None}
        with patch("dtolf_mpi.search.grouping._LEAST_LARGE_ROWS", 30):
            listed = closest_pairs(own(a), within=within, **given)
            top = closest_pairs(own(a), 40, **given)
            grouped = connected_groups(own(a), within, **given)
            thinned = deduplicate(own(a), within, **given)
        for found, expected in [
            (listed, pairs),
            (top, pairs_of_frames(frames, by, metric=metric)[:40]),
        ]:
            assert lines([(found.row_a, found.row_b, found.distance)]) == expected

        rows = grouped.row + len(a) * grouped.input if is_crossing else grouped.row
        assert lines([(grouped.group, rows, grouped.size)]) == groups(pairs, list(map(len, frames)))
        table = grouped.to_pandas()
        assert table.index.equals(pd.concat(frames).index[rows])
        for side, column in enumerate(["name_a", "name_b"] if is_crossing else ["name"]):
            is_own = (rows >= len(a)) == side
            assert_names(table[is_own], column, grouped.row[is_own])
            assert table[column][~is_own].isna().all()
        of_pairs = {name: values.tolist() for name, values in listed.groups().items()}
        assert of_pairs == {name: values.tolist() for name, values in grouped.columns().items()}

        table, expected = whole(thinned), removed(pairs, is_crossing)
        assert lines([(table["row"], table["kept_row"], table["distance"])]) == expected
        assert table.index.equals(a.index[table["row"]])
        assert table["kept_label"].tolist() == b.index[table["kept_row"]].tolist()
        assert_names(table, "name", table["row"])
        assert_names(table, "kept_name", table["kept_row"])
        assert thinned.kept.tolist() == (~own(a).index.isin(table.index)).tolist()

    pairs = pairs_of_frames(both, None, within=within, metric=metric)
    for one_to_one in (False, True):
        table = whole(match(own(a), own(b), within, one_to_one=one_to_one, **options))
        assert table.index.equals(a.index)
        assert table["kind_a"].tolist() == a["kind"].tolist()
        found = table[table["row_b"].notna()]
        expected = matches(pairs, one_to_one)
        assert lines([(found["row_a"], found["row_b"], found["distance"])]) == expected
        assert found["label_b"].tolist() == b.index[found["row_b"].to_numpy(int)].tolist()
        assert_names(found, "name_b", found["row_b"])
        assert table.drop(found.index).filter(regex="_b$|distance").isna().all(axis=None)


def check_commands(folder, comm):
    """All ranks write the bytes, and print the lines, that one process does."""
    random = np.random.default_rng(0)
    for name, rows in [("a", 90), ("b", 60)] if comm.rank == 0 else ():
        make_frame(random, rows).to_csv(folder / f"{name}.csv", index=False)
    against = f"--against {folder}/b.csv"
    for line in [
        f"match {against}",
        f"match {against} --one-to-one -o OUT/match.h5",
        f"match {against} -o OUT/match.parquet",
        "dedup -o OUT/kept.csv --removed OUT/removed.csv --carry kind",
        f"dedup {against} -o OUT/clean.parquet --removed OUT/leaks.h5",
        "pairs --groups OUT/groups.csv --carry kind",
        f"pairs {against} --by kind -o OUT/pairs.csv --groups OUT/crossing.parquet",
    ]:
        results = []
        for output, team in [(folder / "ranks", comm), (folder / "alone", None)]:
            output.mkdir(exist_ok=True)
            comm.Barrier()
            if team or comm.rank == 0:
                name, *words = line.replace("OUT", str(output)).split()
                given = folder / "a.csv", "--within", 1, "--id", "name", "--missing", "drop"
                text = printed(name, *given, *words, comm=team)
                assert not text.startswith("error"), text
            if comm.rank == 0:
                results.append((text, {path.name: path.read_bytes() for path in output.iterdir()}))
        assert results[:1] == results[1:], line

"""--recall: the stated share of the true pairs, with exact distances, the same for any ranks."""

import json
import pickle
import time

import h5py
import join_cases
import numpy as np
import oracle
import pytest
from numpy.testing import assert_array_equal
from recall_cases import COLUMNS, ROWS, always_hashing, answers, distances, mixed_rows, with_twins
from running import collect_pairs, load, on_ranks, read, run, save
from scipy import stats

from dtolf_mpi import InputError, closest_pairs, connected_groups, deduplicate, match
from dtolf_mpi.kernels.collisions import link_collisions
from dtolf_mpi.kernels.parities import Parities
from dtolf_mpi.pairs.recall import candidates
from dtolf_mpi.pairs.recall.chances import Shape, chance_within, effort_for
from dtolf_mpi.pairs.top_pairs import PairSettings
from dtolf_mpi.parallel import monitor
from dtolf_mpi.partition import footprint
from dtolf_mpi.spill.budget import MIB

NEARLY_ALL = 1 - 1e-9


def planted(kind):
    """Rows whose second half has a twin of each in the first, the radius, and the metric."""
    random = np.random.default_rng(0)
    points, step, metric = random.normal(size=(ROWS // 2, COLUMNS)), 2.0, "euclidean"
    if kind == "tight clusters":
        points += 3000 * random.normal(size=(4, COLUMNS))[np.arange(len(points)) % 4]
    elif kind == "offset":
        points += 1e9
    elif kind == "unequal scales":
        points *= random.lognormal(1, 1, (len(points), 1))
        points[:3] *= 1e8
    elif kind == "cosine":
        points, step, metric = points * random.lognormal(0, 3, (len(points), 1)), 0.3, "cosine"
    return *with_twins(points, step, metric), metric


def measured_recall(points, radius, metric, recall, seeds, folder):
    shares, half = [], len(points) // 2
    for seed in seeds:
        options = {"metric": metric, "recall": recall, "seed": seed, "stats": folder / "s.json"}
        with always_hashing():
            pairs = closest_pairs(points, within=radius, threads=1, **options)
        assert json.loads(options["stats"].read_text())["candidates"]
        exact = distances(points[pairs.row_a], points[pairs.row_b], metric)
        assert_array_equal(pairs.distance, exact)
        shares.append(np.count_nonzero(pairs.row_b - pairs.row_a == half) / half)
    return np.mean(shares)


KINDS = ["noise", "tight clusters", "offset", "unequal scales", "cosine"]


@pytest.mark.parametrize("kind", KINDS)
def test_pairs_at_the_radius_are_found_as_often_as_stated(kind, tmp_path):
    assert measured_recall(*planted(kind), 0.8, range(3), tmp_path) >= 0.8


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_a_high_recall_holds_over_many_seeds(kind, tmp_path):
    assert measured_recall(*planted(kind), 0.99, range(20), tmp_path) >= 0.99


@pytest.mark.parametrize("part", ["tables", "most"])
def test_less_effort_would_miss_the_recall(part, monkeypatch, tmp_path):
    def skimping(*given):
        effort = effort_for(*given)
        return effort._replace(**{part: getattr(effort, part) * 3 // 5})

    monkeypatch.setattr(candidates, "effort_for", skimping)
    assert measured_recall(*planted("noise"), 0.8, range(3), tmp_path) < 0.8


@pytest.mark.slow
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_the_top_pairs_of_real_vectors(metric, outside_data, tmp_path):
    points = load(outside_data / "data/mnist.h5")[:2000]
    vectors, shares = oracle.as_vectors(points, metric), []
    norms = np.square(vectors).sum(axis=1)
    squares = norms[:, None] + norms - 2 * vectors @ vectors.T
    squares[np.tril_indices(len(points))] = np.inf
    true = np.argpartition(squares.ravel(), 100)[:100]
    for seed in range(8):
        options = {"metric": metric, "recall": 0.9, "seed": seed, "stats": tmp_path / "s.json"}
        with always_hashing():
            pairs = closest_pairs(points, 100, **options)
        assert json.loads(options["stats"].read_text())["candidates"]
        shares.append(np.isin(true, pairs.row_a * len(points) + pairs.row_b).mean())
    assert np.mean(shares) >= 0.9


@pytest.mark.parametrize("precision", ["float32", "float64"])
@pytest.mark.parametrize("steps", [0.02, 0.2, 0.6])
def test_a_bit_differs_as_often_as_the_guarantee_assumes(steps, precision):
    random, bits = np.random.default_rng(0), 2**18
    drawn = random.standard_normal((bits // 16, 9, 16)), random.random((bits // 16, 16))
    parities = Parities(np.full(9, 50.0), 3.0, 8.0, *(each.astype(precision) for each in drawn))
    words = parities.of(with_twins(50 + random.normal(size=(1, 9)), 3 * steps)[0])
    differing = np.unpackbits((words[0] ^ words[1]).view(np.uint8)).mean()
    assumed = chance_within(3 * steps, Shape(3.0, 8.0, precision, bits, 1), 9)
    assert differing == pytest.approx(assumed, abs=4 * np.sqrt(assumed / bits))


@pytest.mark.parametrize("recall", [0.5, 0.99, NEARLY_ALL])
def test_the_effort_is_the_least_that_keeps_each_half_of_the_misses(recall):
    shape, h = Shape(1.0, 1.0, "float32", 256, 14), np.arange(257)
    efforts = [effort_for(recall, radius, shape, 100) for radius in (0.0, 0.05, 0.1, 0.15)]
    assert (np.diff(efforts, axis=0) >= 0).all()
    tables, most = efforts[2]
    differing = stats.binom(256, chance_within(0.1, shape, 100))
    escapes = stats.hypergeom(256, h, 14).sf(0)
    assert differing.sf(most) <= (1 - recall) / 2 < differing.sf(most - 1)
    missed = [differing.pmf(h) @ escapes**count for count in (tables, tables - 1)]
    assert missed[0] <= (1 - recall) / 2 < missed[1]


def linked(words, keys, most):
    """The groups of one table, by the product's kernel."""
    rows, leaders = np.arange(len(words)), np.empty(len(words), np.int64)
    entries = np.sort(keys << 32 | rows)
    size = link_collisions(words, entries, 32, most, leaders)
    pairs = list(zip(entries[:size], leaders[:size], strict=True))
    return join_cases.groups(pairs, [len(words)])


@pytest.mark.parametrize("bits", [256, 1024])
def test_a_table_links_just_the_near_signatures_of_each_bucket(bits):
    random = np.random.default_rng(0)
    flags = (random.random((300, bits)) < random.uniform(0, 12, (300, 1)) ** 2 / 8 / bits).cumsum(0)
    flags, keys = random.permutation(flags % 2), random.integers(3, size=300)
    is_near = ((flags[:, None] != flags).sum(axis=2) <= 20) & (keys[:, None] == keys)
    expected = join_cases.groups(np.argwhere(np.triu(is_near, 1)), [300])
    assert linked(np.packbits(flags, axis=1).view(np.int64), keys, 20) == expected


def test_two_dense_clusters_in_one_bucket_take_linear_time():
    words = np.zeros((200_000, 4), np.int64)  # their 10^10 crossing pairs would take many seconds
    words[::2, 0], words[:, 1] = -1, np.arange(len(words)) % 7
    entries, leaders = np.arange(len(words)), np.empty(len(words), np.int64)
    link_collisions(words, entries[:2].copy(), 32, 20, leaders)
    start = time.process_time()
    assert link_collisions(words, entries, 32, 20, leaders) == len(words) - 2
    assert time.process_time() - start < 1


@pytest.fixture(scope="module")
def true_pairs():
    return join_cases.close_pairs([mixed_rows()], within=2.5)


def test_with_nearly_full_recall_every_client_gives_the_definition(true_pairs):
    points, near = mixed_rows(), [pair for pair in true_pairs if pair[2] <= 2]
    firsts = set(np.unique(points, axis=0, return_index=True)[1])
    crossing = [(a, b, d) if b % 2 else (b, a, d) for a, b, d in true_pairs if (a + b) % 2]
    crossing = sorted(((a // 2, b // 2, d) for a, b, d in crossing), key=lambda p: (p[2], *p))
    across = [pair for pair in crossing if pair[2] <= 2]
    assert answers(NEARLY_ALL, seed=0) == {
        "pairs": near,
        "crossing": across,
        "top": near[:100],
        "distinct": [pair for pair in near if firsts.issuperset(pair[:2])][:100],
        "crossing top": crossing[:250],
        "groups": join_cases.groups(near, [ROWS]),
        "dedup": join_cases.removed(near),
        "leaks": join_cases.removed(across, is_crossing=True),
        "match": join_cases.matches(across),
        "one to one": join_cases.matches(across, one_to_one=True),
    }


@pytest.fixture(scope="module")
def with_misses():
    return answers(0.3, seed=1)


def test_the_clients_apply_their_rules_to_the_pairs_that_are_found(with_misses, true_pairs):
    pairs, crossing = with_misses["pairs"], with_misses["crossing"]
    assert set(pairs) < {pair for pair in true_pairs if pair[2] <= 2}
    assert with_misses["groups"] == join_cases.groups(pairs, [ROWS])
    assert with_misses["dedup"] == join_cases.removed(pairs)
    assert with_misses["one to one"] == join_cases.matches(crossing, one_to_one=True)
    assert len(with_misses["distinct"]) == 100


@pytest.mark.slow
@pytest.mark.parametrize(("ranks", "threads"), [(2, 1), (3, 2)])
def test_the_same_pairs_are_missed_on_any_ranks(ranks, threads, with_misses, tmp_path):
    on_ranks(ranks, "answer_with_recall", 0.3, 1, threads, tmp_path / "answers")
    assert pickle.loads((tmp_path / "answers").read_bytes()) == with_misses


@pytest.mark.slow
def test_no_pair_is_lost_where_the_ranks_have_imported_different_libraries():
    on_ranks(2, "search_with_a_library_on_one_rank")


def test_each_group_of_by_is_hashed_and_scaled_as_if_it_were_alone():
    groups = [mixed_rows() * scale for scale in (1, 50)] + [mixed_rows()[:200]]
    keys = np.repeat([0, 1, 2], list(map(len, groups)))
    options = {"within": 0.03, "metric": "cosine", "scale": "standard", "recall": 0.3}
    with always_hashing():
        found = deduplicate(np.column_stack([np.concatenate(groups), keys]), by=COLUMNS, **options)
        alone = [deduplicate(points, **options) for points in groups]
    assert_array_equal(found.kept, np.concatenate([each.kept for each in alone]))
    assert_array_equal(found.distance, np.concatenate([each.distance for each in alone]))
    scaled = (groups[0] - groups[0].mean(axis=0, dtype=float)) / groups[0].std(axis=0, dtype=float)
    exact = distances(scaled[alone[0].row], scaled[alone[0].kept_row], "cosine")
    assert alone[0].distance == pytest.approx(exact, rel=1e-9)
    assert 0 < len(alone[0]) < len(deduplicate(groups[0], **options | {"recall": None}))


@pytest.mark.parametrize("size", [1e-200, 1e200])
def test_rounded_rows_of_any_size_have_their_cosine_distances(size):
    points = mixed_rows().astype(float) * size
    options = {"within": 0.02, "metric": "cosine", "resolution": size / 100}
    with always_hashing():
        found = closest_pairs(points, recall=NEARLY_ALL, **options)
    assert_array_equal(found.distance, closest_pairs(points, **options).distance)


@pytest.mark.parametrize("recall", [0.01, 1])
def test_few_rows_are_searched_exactly_and_the_result_has_the_recall(recall, true_pairs):
    points = mixed_rows()
    pairs = closest_pairs(points, within=2.5, recall=recall)
    assert join_cases.lines([pairs.columns().values()]) == true_pairs
    few = points[:20]
    others = connected_groups(few, 1, recall=recall), deduplicate(few, 1, recall=recall)
    assert {each.recall for each in (pairs, *others, match(few, few, 1, recall=recall))} == {recall}


@pytest.mark.slow
def test_a_report_states_the_recall(tmp_path):
    with always_hashing():
        closest_pairs(mixed_rows(), recall=0.9, report=tmp_path / "page.html")
    assert "found with probability at least 0.9" in (tmp_path / "page.html").read_text()


@pytest.mark.slow
def test_commands_write_the_same_bytes_on_any_ranks_and_budget(tmp_path):
    """A fifth of the rows are near copies of one, which would be 10^9 pairs; a tenth are a pile."""
    random = np.random.default_rng(0)
    points = random.normal(size=(250_000, 32)).astype(np.float32)
    points[:50_000] = points[0] + 0.01 * points[:50_000]
    points[50_000:75_000] = points[50_000]
    points[-4000:] = with_twins(points[-4000:-2000], 0.499)[0]
    save(tmp_path / "rows.h5", points)
    files = set()
    for ranks, option in [(None, "--seed=5"), (2, "--memory=420M"), (3, "--threads=1")]:
        command = "dedup rows.h5 --within 0.5 --recall 0.6 --seed 5 -o kept.h5 --removed gone.h5"
        run("dtolf", *command.split(), option, "--stats=s.json", ranks=ranks, cwd=tmp_path)
        files.add((tmp_path / "gone.h5").read_bytes())
        for rank in (facts := json.loads((tmp_path / "s.json").read_text()))["ranks"]:
            assert rank["peak_bytes"] <= facts["budget_bytes"]
    assert len(files) == 1
    with h5py.File(tmp_path / "gone.h5") as file:
        assert (file.attrs["recall"], file.attrs["seed"]) == (0.6, 5)
        assert np.count_nonzero(file["row"][:] < 75_000) == 75_000 - 2
        assert 0.6 <= np.count_nonzero(file["row"][:] >= 75_000) / 2000 < 1


def pairs_in(mebibytes, shape, **options):
    """Search rows that each have a copy, with so much memory to work in. Returns the facts."""
    half = np.random.default_rng(0).random((shape[0] // 2, shape[1]), np.float32)
    (rows,) = read([np.concatenate([half, half])], None, 1)
    rows.job.budget.work, rows.job.budget.room = mebibytes * MIB, 0
    with always_hashing():
        collect_pairs([rows], PairSettings(recall=0.9, **options))
    return rows.job.monitor.facts


@pytest.mark.parametrize(
    ("shape", "options", "is_compiled", "unreached"),
    [
        ((ROWS, 1500), {"within": 0}, True, "sign_points"),
        ((60_000, 16), {"top": 60_000}, True, "sign_points"),
        ((ROWS, COLUMNS), {"within": 0}, False, "sample_points"),
    ],
)
def test_a_job_that_cannot_fit_is_refused_before_it_hashes(
    shape, options, is_compiled, unreached, monkeypatch
):
    monkeypatch.setattr(candidates, "is_cached", lambda _: is_compiled)
    monkeypatch.setattr(candidates, unreached, None)
    with pytest.raises(InputError, match="MiB of memory"):
        pairs_in(100, shape, **options)


def test_a_job_that_could_hash_has_room_for_its_groups(monkeypatch):
    """Only the kernel that hashing runs shows whether this job must compile."""
    monkeypatch.setattr(candidates, "is_cached", lambda _: True)
    monkeypatch.setattr(footprint, "is_cached", lambda kernel: kernel is link_collisions)
    assert pairs_in(104, (200_000, 16), within=0)["groups"] == 100_000


def test_a_search_that_will_be_long_says_so_once(monkeypatch, caplog):
    clock, watch = [0.0], monitor.Monitor(warns=True)
    monkeypatch.setattr(monitor.time, "perf_counter", lambda: clock[0])
    for phase, steps, seconds in [("read", 99, 9), ("block pairs", 170, 1), ("thin", 606, 2)]:
        with watch.phase(phase, steps):
            for step in range(steps):
                clock[0] += seconds if step else 500  # as if it compiled
                watch.advance()
                assert len(caplog.messages) == (phase == "thin" and step >= 5)
    assert caplog.messages[0].endswith("will take about 20 minutes more")


@pytest.mark.parametrize(
    ("search", "options", "names_recall"),
    [
        (closest_pairs, {}, True),
        (deduplicate, {"within": 1, "metric": "cosine"}, True),
        (closest_pairs, {"metric": "manhattan"}, False),
        (closest_pairs, {"recall": 0.9}, False),
    ],
)
def test_the_estimate_names_recall_where_it_applies(
    search, options, names_recall, monkeypatch, caplog
):
    monkeypatch.setattr(monitor, "_TRIAL_SECONDS", 0)
    monkeypatch.setattr(monitor, "_LONG_SECONDS", -1)
    search(mixed_rows(), engine="blocks", **options)
    (estimate,) = (message for message in caplog.messages if "will take about" in message)
    assert ("--recall" in estimate) == names_recall

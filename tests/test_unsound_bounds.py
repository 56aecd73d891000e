"""Make each bound unsound in turn, and see its test fail.

A fault replaces a constant, or changes what a function is given or returns. Kernels are wrapped
where Python calls them, so numba never compiles a fault.
"""

import inspect
import itertools
import pkgutil
import sys
from pathlib import Path

import conftest
import numpy as np
import pytest
import test_blocks as blocks
import test_bounds as bounds
import test_definition as definition
import test_joins as joins
import test_memory as memory
import test_neighbours as neighbours
import test_options as options
import test_pairs as pairs
import test_rankings as rankings
import test_ties as ties

from dtolf_mpi.detectors.lof.pruning import FACTOR
from dtolf_mpi.kernels.gather import NEAR_LEAVES
from dtolf_mpi.kernels.groups import LinkedTree
from dtolf_mpi.kernels.lists import NO_MEMBERS
from dtolf_mpi.parallel.top import TopK


def returning(change):
    """A fault in the result. Like every fault, it makes the unsound object from the sound one."""
    return lambda sound: lambda *given: change(sound(*given))


def passing(name, change):
    """A fault in the argument of this name."""

    def fault(sound):
        def unsound(*given, **named):
            call = inspect.signature(sound).bind(*given, **named)
            call.apply_defaults()
            call.arguments[name] = change(call.arguments[name])
            return sound(*call.args, **call.kwargs)

        return unsound

    return fault


def filling(change):
    """A fault in the array that a kernel fills, which is its last argument."""

    def fault(sound):
        def unsound(*given):
            sound(*given)
            given[-1][:] = change(given[-1])

        return unsound

    return fault


def instead(function):
    """Any other fault. The function gets the sound one, and then the arguments."""
    return lambda sound: lambda *given: function(sound, *given)


def without_hop(skipped):
    """The remainder is marked in two calls, one for each hop."""

    def fault(sound):
        hops = itertools.cycle([1, 2])
        return lambda *given: next(hops) == skipped or sound(*given)

    return fault


def one_ulp_lower(values):
    return np.nextafter(values, 0)


def one_ulp_higher(values):
    return np.nextafter(values, np.inf, where=values < np.inf, out=values.copy())


def no_floors(make, tree, members, levels, floors, *rest):
    return make(tree, members, levels, levels[-1].state.squares, *rest)


def own_leaf_only(near):
    near = near.copy()
    near[near[:, 0] <= NEAR_LEAVES, 0] = 1
    return near


def settled_only(finish, knn, *rest):
    unfinished = finish(knn, *rest)
    return unfinished[knn.state.settled[unfinished]]


def short_list_as_full(tighten, top, best):
    as_full = TopK(max(len(best), 1), best.dtype, top.threshold)
    tighten(as_full, best)
    top.threshold = as_full.threshold


def low_corners_only(mark, tree, low, high, *rest):
    mark(tree, low, low.copy(), *rest)


def halved_in_other_norms(mark, tree, low, high, faces, stretch, *rest):
    mark(tree, low, high, faces, stretch if tree.space.power == 2 else 0.5, *rest)


def no_faces_on_a_sphere(mark, tree, low, high, faces, stretch, margin, on_sphere, *rest):
    mark(tree, low, high, 0 if on_sphere else faces, stretch, margin, on_sphere, *rest)


def least_reach(cover, tree, state):
    boxes, points = cover(tree, state), tree.points
    for box in boxes:
        low, high = np.split(box[:-1], 2)
        box[-1] = state.squares[((low <= points) & (points <= high)).all(1) & ~state.settled].min()
    return boxes


def no_margin(factors_and_slack):
    factors, slack = factors_and_slack
    factors[:, -2] = np.square(factors[:, :-2], dtype=float).sum(axis=1) / 2
    return factors, slack


def no_rounding_error(passing, pair, sides, limit):
    """Shrinking the limit as the kernel shrinks a float32 sum takes that sum as exact."""
    return passing(pair, sides, lambda: limit() * (1 - (sides[0].points.shape[1] + 4) * 2.0**-23))


def boxes_a_key_farther(tree):
    """A key drops the last 32 bits of a square, so a reach that is not rounded up is this short."""
    step = (tree.high - tree.low) * 2.0**-21
    return tree._replace(low=tree.low + step, high=tree.high - step)


def limits_one_lower(sides):
    return tuple(side._replace(limits=side.limits - np.int32(1)) for side in sides)


def norms_higher(codes):
    codes[:, -1] += 4
    return codes


def one_tail_more(y):
    y[:, 1] = y[:, -1]
    return y


LOF, BLOCKS = "detectors.lof.", "search.blocks."
SEGMENTS = LOF + "elimination:mark_near_segments"
REACH = "partition.layout:Layout.within_reach"
IGNORING_ROWS = passing("members", lambda _: NO_MEMBERS)


# For each test, the faults that it must notice: a name, where it goes, and the fault.
def taken_for_whole(_, tree, first, whole):
    return LinkedTree(tree, first, first + np.minimum(tree.start, tree.locations - 1).astype(int))


FAULTS = {
    bounds.test_no_score_exceeds_its_point_ceiling: [
        ("factor", LOF + "pruning:FACTOR", lambda _: 1.87),
        ("floor", LOF + "local:LocalKnn", instead(no_floors)),
        ("densities", LOF + "pruning:bound_densities", passing("margin", lambda _: 0.999)),
        ("unsettled density", LOF + "pruning:bound_densities", passing("settled", np.ones_like)),
        ("copies", LOF + "pruning:bound_points", passing("weights", lambda weights: weights[:0])),
    ],
    bounds.test_no_cosine_score_exceeds_its_ceiling: [
        ("cosine", LOF + "pruning:_factor", returning(lambda _: FACTOR)),
    ],
    bounds.test_no_cell_ceiling_is_below_a_point_ceiling: [
        ("cell", LOF + "pruning:bound_cells", passing("near", own_leaf_only)),
    ],
    bounds.test_a_ceiling_equal_to_the_threshold_prunes_nothing: [
        ("equal cell", LOF + "pruning:cell_ceilings", returning(one_ulp_lower)),
        ("equal point", LOF + "pruning:point_ceilings", returning(one_ulp_lower)),
    ],
    bounds.test_unsettled_points_are_never_pruned: [
        ("unsettled", LOF + "pruning:finish_contenders", instead(settled_only)),
    ],
    bounds.test_a_ball_that_touches_a_face_is_unsettled: [
        ("touching", LOF + "local:squares_to_faces", filling(one_ulp_higher)),
    ],
    bounds.test_every_neighbour_of_a_foreign_point_is_unsafe: [
        ("segment", SEGMENTS, passing("stretch", lambda _: 0.7)),
        ("corner", SEGMENTS, instead(low_corners_only)),
        ("one face", LOF + "elimination:_inner_faces", returning(lambda faces: faces[:1])),
    ],
    bounds.test_a_point_so_far_that_all_distances_tie_makes_all_unsafe: [
        ("margin", LOF + "elimination:rounding_margin", returning(lambda _: 0.0)),
    ],
    bounds.test_the_remainder_holds_all_that_an_unfinished_score_reads: [
        ("first hop", LOF + "elimination:mark_neighbours", without_hop(1)),
        ("second hop", LOF + "elimination:mark_neighbours", without_hop(2)),
    ],
    bounds.test_the_remainder_holds_every_tie_of_a_crowded_point: [
        ("around crowded", LOF + "elimination:_around_crowded", returning(lambda near: near[:0])),
    ],
    bounds.test_a_query_that_touches_a_face_finds_the_earlier_row_beyond_it: [
        ("touching query", "search.boxes.lists:squares_to_faces", filling(one_ulp_higher)),
    ],
    bounds.test_blocks_keep_the_earliest_rows_of_many_ties: [
        ("ties in blocks", "search.edges:shorten_lists", IGNORING_ROWS),
    ],
    bounds.test_a_tie_on_a_later_band_wins_on_its_second_row: [
        (
            "tie rows",
            "pairs.signatures.bands:compare_runs",
            passing("wanted", lambda wanted: (*wanted[:2], wanted[2] - 1)),
        ),
    ],
    bounds.test_no_coarse_square_exceeds_its_limit: [
        ("float32", "search.blocks.filters:Float32Filter.factors", returning(no_margin)),
        ("bytes", "search.blocks.filters:Uint8Filter.factors", returning(lambda f: (f[0], 0.0))),
        (
            "rotation",
            "search.blocks.projection:Projection.onto",
            returning(lambda projection: projection._replace(defect=0.0)),
        ),
    ],
    bounds.test_tails_keep_far_points_apart_and_bring_no_square_over_its_limit: [
        ("tails", BLOCKS + "filters:Uint8Filter.with_tails", returning(one_tail_more)),
    ],
    blocks.test_heights_keep_a_pair_at_exactly_the_limit: [
        ("heights", BLOCKS + "block_pair:SURELY", lambda _: 1 - 2.0**-40),
    ],
    blocks.test_limits_in_registers_keep_every_tie: [
        ("limits", BLOCKS + "block_pair:decide_codes", passing("sides", limits_one_lower)),
        ("heads", BLOCKS + "block_pair:codes_of", returning(norms_higher)),
    ],
    blocks.test_no_seed_is_below_the_kth_square: [
        ("seeds", BLOCKS + "block:bound_nearest", passing("count", lambda count: count - 1)),
    ],
    blocks.test_a_bound_at_the_floor_stays: [
        ("floor of rounds", "detectors.distances:_ROUNDING", lambda rounding: -rounding),
    ],
    bounds.test_byte_codes_are_exact_for_small_whole_numbers_only: [
        ("not whole", "search.blocks.filters:_are_small_and_whole", passing("points", np.rint)),
    ],
    definition.test_any_partitioning_gives_the_definition_and_the_same_bits: [
        ("threshold", "parallel.top:TopK._tighten", instead(short_list_as_full)),
        ("cover", LOF + "elimination:_cover", instead(least_reach)),
        ("reach", REACH, passing("squares", lambda squares: squares / 2)),
        ("cover cap", LOF + "boundary:no_marks", passing("k", lambda _: 1)),
        ("keys", LOF + "scoring:tree_graph", passing("tree", boxes_a_key_farther)),
    ],
    memory.test_a_few_halo_points_at_a_time_give_the_definition: [
        (
            "dropped halo",
            LOF + "boundary:mark_neighbours",
            passing("points", lambda p: p[::2].copy()),
        ),
    ],
    options.test_options_equal_their_oracle: [
        ("any norm", SEGMENTS, instead(halved_in_other_norms)),
        ("sphere", SEGMENTS, instead(no_faces_on_a_sphere)),
        ("wrap", REACH, passing("space", lambda space: space._replace(periods=np.empty(0)))),
    ],
    ties.test_a_sweep_gives_the_bits_of_a_list: [
        ("crowded", "detectors.settings:Settings.are_crowded", returning(np.zeros_like)),
    ],
    pairs.test_float32_pairs_at_exactly_the_radius_equal_brute_force: [
        ("rough sum", BLOCKS + "block_pair:BlockPair._passing", instead(no_rounding_error)),
    ],
    pairs.test_both_engines_equal_brute_force: [
        ("band count", "pairs.signatures.bands:Branch.divide", returning(lambda bands: bands[:-1])),
        ("near a face", "search.boxes.join:squares_to_faces", filling(lambda squares: 4 * squares)),
    ],
    joins.test_joins_equal_their_definitions: [
        ("whole nodes", "pairs.groups:LinkedTree", instead(taken_for_whole)),
        ("followers", "pairs.chunks:Chunks.followers", returning(lambda chunks: chunks[:1])),
        ("copies of piles", "search.collector:Collector.pile_copies", returning(lambda _: ())),
    ],
    joins.test_deep_trees_with_dense_clusters_equal_the_definitions: [
        ("least rows", "pairs.partners:find_least_rows", filling(lambda rows: 2 * rows)),
    ],
    pairs.test_a_million_identical_rows: [
        ("pile rows", "search.collector:rows_needed", returning(lambda rows: rows - 2)),
    ],
    neighbours.test_neighbours_equal_brute_force: [
        ("ties in a graph", "search.boxes.lists:tree_graph", IGNORING_ROWS),
        ("ties of a query", "search.boxes.engine:find_nearest", IGNORING_ROWS),
    ],
    neighbours.test_piles_and_far_rows_list_their_first_rows: [
        (
            "pile copies",
            "search.neighbours:list_rows",
            passing("demand", lambda demand: demand._replace(copies=demand.copies - 1)),
        ),
    ],
    rankings.test_skipping_dense_points_keeps_every_tie: [
        ("dense floor", "search.boxes.lists:skip_dense", passing("floor", lambda f: f * 1.001)),
        ("dense count", "search.boxes.lists:skip_dense", passing("k", lambda k: k - 1)),
    ],
    rankings.test_no_neighbour_is_of_another_group: [
        ("separation", "search.grouping:separation_for", returning(lambda step: step / 8)),
    ],
}
FIXTURES = {
    "corners": bounds.corners,
    "hard_corners": bounds.hard_corners,
    "either_filter": conftest.either_filter,
}


def cases_of(test):
    """Its parameters by name, for each case in turn. Every mark must give one parameter."""
    marks = dict(m.args for m in getattr(test, "pytestmark", []) if m.name == "parametrize")
    return (dict(zip(marks, case, strict=True)) for case in itertools.product(*marks.values()))


def call(function, given):
    """Fixtures are made afresh, so that they see a fault and no other test does."""
    names = inspect.signature(function).parameters
    arguments = (given[name] if name in given else call(FIXTURES[name], given) for name in names)
    return inspect.unwrap(function)(*arguments)


def forget_cached_results():
    for path in Path(__file__).parent.glob("*.py"):
        for _, function in inspect.getmembers(sys.modules.get(path.stem), callable):
            if hasattr(function, "cache_clear"):
                function.cache_clear()


def fails(test, case, place, fault):
    module, _, path = f"dtolf_mpi.{place}".partition(":")
    assert not module.startswith("dtolf_mpi.kernels"), "numba could compile and cache this fault"
    *classes, name = path.split(".")
    owner = pkgutil.resolve_name(f"{module}:{'.'.join(classes)}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(owner, name, fault(getattr(owner, name)))
        forget_cached_results()
        try:
            call(test, case | {"monkeypatch": patch})
        except AssertionError:
            return True
        finally:
            forget_cached_results()
    return False


@pytest.mark.slow
@pytest.mark.parametrize(
    ("test", "place", "fault"),
    [pytest.param(test, *rest, id=name) for test in FAULTS for name, *rest in FAULTS[test]],
)
def test_an_unsound_bound_is_noticed(test, place, fault, monkeypatch):
    case = next((case for case in cases_of(test) if fails(test, case, place, fault)), None)
    assert case is not None, f"{test.__name__} passes in spite of the fault"
    call(test, case | {"monkeypatch": monkeypatch})  # the same case passes without the fault

"""Break each bound in a copy of the source, and see its test fail."""

import re
import shutil
import sys
from pathlib import Path

import pytest
from running import run

ROOT = Path(__file__).parent.parent
EXACT, PAIRS = "any_partitioning", "equal_brute_force"
OPTIONS = "equal_their_oracle or no_score_changes"

FAULTS = {  # file, sound code, unsound code, the test that must notice
    "factor": ("lof/pruning.py", "FACTOR = 2 *", "FACTOR = 1.87 *", "its_point_ceiling"),
    "floor": (
        "lof/local.py",
        "np.minimum(floors, squares, out=floors)",
        "floors[:] = squares",
        "its_point_ceiling",
    ),
    "cell": (
        "kernels/bounds.py",
        "range(1, 1 + near[number, 0])",
        "range(1, 2)",
        "no_cell_ceiling",
    ),
    "equal cell": (
        "lof/pruning.py",
        "(searched) < ranking",
        "(searched) <= ranking",
        "ceiling_equal",
    ),
    "equal point": ("lof/pruning.py", "ceilings < ranking", "ceilings <= ranking", "ceiling_equal"),
    "unsettled": ("lof/pruning.py", "[np.flatnonzero(~settled)]", "[]", "never_pruned"),
    "touching": ("lof/local.py", "floors > squares", "floors >= squares", "touches_a_face"),
    "threshold": ("lof/results.py", "if len(records) == self.length", "if len(records)", EXACT),
    "segment": ("lof/elimination.py", "1 + 1e-9", "0.7", "foreign_point_is_unsafe"),
    "corner": ("kernels/regions.py", "if sides & flat:", "if sides:", "foreign_point_is_unsafe"),
    "one face": (
        "lof/elimination.py",
        "return faces",
        "return faces[:1]",
        "foreign_point_is_unsafe",
    ),
    "margin": ("lof/elimination.py", "-52 * diagonal", "-52 * 0", "all_distances_tie"),
    "first hop": (
        "lof/elimination.py",
        "mark_neighbours(lists, unfinished, needed)",
        "",
        "remainder_holds",
    ),
    "second hop": (
        "lof/elimination.py",
        "mark_neighbours(lists, queries, present)",
        "",
        "remainder_holds",
    ),
    "cover": ("lof/elimination.py", "reach = np.maximum.", "reach = np.minimum.", EXACT),
    "reach": ("partition/layout.py", "maximum(to_upper, 0))", "maximum(to_upper, 0)) * 2", EXACT),
    "cover cap": ("lof/boundary.py", "no_marks(tree, settings.k)", "no_marks(tree, 1)", EXACT),
    "dropped guest": (
        "lof/boundary.py",
        "places[found.queries], m",
        "places[found.queries[::2]], m",
        "few_guests",
    ),
    "cosine": ("lof/pruning.py", "FACTOR**2", "FACTOR", "cosine_score"),
    "any norm": ("kernels/regions.py", "reach + margin)", "reach / 2)", OPTIONS),
    "sphere": ("kernels/regions.py", "farthest < 1 - 1e-12", "nearest < 1", OPTIONS),
    "wrap": ("partition/layout.py", "np.minimum(to_upper, lows)", "to_upper", OPTIONS),
    "float32": ("blocks/filters.py", "/ 2 - margin", "/ 2", "coarse_square"),
    "bytes": ("blocks/filters.py", "moved.max()", "moved.min()", "coarse_square"),
    "rotation": ("blocks/projection.py", "(1 + self.defect)", "1", "coarse_square"),
    "rough sum": ("kernels/tiles.py", "(len(a) + 4) * 2.0**-23", "0", PAIRS),
    "band count": (
        "pairs/bands.py",
        "for band in range(most + 1)]",
        "for band in range(most)]",
        PAIRS,
    ),
    "near a face": ("pairs/by_boxes.py", "to_faces <= _reach", "4 * to_faces <= _reach", PAIRS),
    "tie rows": ("kernels/words.py", "min(first_rows[a]", "max(first_rows[a]", PAIRS),
    "pile rows": ("pairs/collector.py", "self.top + 1 if", "self.top if", "identical_rows"),
    "keys": ("kernels/lanes.py", "2**32 - 1", "0", EXACT),
}


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS)
def test_an_unsound_bound_is_noticed(fault, tmp_path, tmp_path_factory):
    file, sound, unsound, test = FAULTS[fault]
    copy = tmp_path_factory.getbasetemp() / "unsound"  # one place, so that kernels stay cached
    ignored = shutil.ignore_patterns(".*", "build", "__pycache__")
    shutil.copytree(ROOT, copy, dirs_exist_ok=True, ignore=ignored)
    path = copy / "dtolf_mpi" / file
    assert path.read_text().count(sound) == 1
    path.write_text(path.read_text().replace(sound, unsound))
    cache = {"XDG_CACHE_HOME": str(copy / "cache")}
    done = run(
        sys.executable,
        "-B",
        "-m",
        "pytest",
        "-x",
        "-k",
        test,
        "tests",
        cwd=copy,
        env=cache,
        status=1,
    )
    assert re.search(r"^E +(AssertionError|assert )", done.stdout, re.MULTILINE)

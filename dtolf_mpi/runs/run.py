"""What every run of a command or function does: checking options, reading, and finishing.

The commands and the public functions both go through `Run`, so that they read, ask and report
alike. Everything here is collective.
"""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

from dtolf_mpi.arguments import parse_within
from dtolf_mpi.arrays import Ints
from dtolf_mpi.data.carrying import STDOUT, Carrier, parse_carry
from dtolf_mpi.data.inputs import paths_in
from dtolf_mpi.data.metric import Metric, MetricOptions
from dtolf_mpi.data.options import ReadOptions
from dtolf_mpi.data.places import Places, place_columns
from dtolf_mpi.data.selection import Selection, load_all, select
from dtolf_mpi.detectors.settings import Settings
from dtolf_mpi.errors import InputError
from dtolf_mpi.io import libraries
from dtolf_mpi.io.drafts import agree_on_drafts, check_outputs, draft_for
from dtolf_mpi.io.geojson import is_geojson
from dtolf_mpi.io.output import PARQUET_SUFFIXES, Block, write_json
from dtolf_mpi.parallel.job import Job, Resources
from dtolf_mpi.parallel.stats import gather_stats
from dtolf_mpi.parallel.team import Team
from dtolf_mpi.search.settings import SearchSettings
from dtolf_mpi.spill.budget import fit_heap
from dtolf_mpi.version import __version__

_log = logging.getLogger(__name__)

S = TypeVar("S", bound=SearchSettings)
T = TypeVar("T")

_OUTPUTS = "output", "kept", "groups", "stats", "report"
# What decides a result, and so nothing of how it was computed.
_PARAMETERS = (
    *("resolution", "scale", "periodic", "order", "k", "duplicates", "top", "within", "unit"),
    *("metric", "rank_by", "above", "by", "smaller_k", "distinct", "one_to_one"),
    *("hashes", "width", "recall", "seed", "version"),
)


class Run(Generic[S]):
    """Making one checks the options and the outputs, and reads the inputs."""

    def __init__(
        self,
        job: Job,
        sources: Mapping[str, Any],
        options: Mapping[str, Any],
        kind: Callable[..., S],
        owns_process: bool = False,
    ) -> None:
        """`options` has the keywords of a function, of which `kind` of settings takes its own.

        Only a run that `owns_process` may tune its allocator.
        """
        self.job, self.infinite = job, 0  # of the scores that this rank hands over
        with job.team.collective_errors():
            within, unit = parse_within(options.get("within"))
            options = {**options, "within": within, "unit": unit}
            self.outputs = {
                name: _path(name, options[name]) for name in _OUTPUTS if options.get(name)
            }
            reading, distances = _made(ReadOptions, options), _made(MetricOptions, options)
            paths = {name: paths_in(source) for name, source in sources.items()}
            asked = parse_carry(options.get("carry"), cast(type[S], kind).carries_all)
        require_same(job.team, (paths, reading, distances, asked, sorted(self.outputs)))
        selections = select(job, sources, reading, distances.purpose)
        with job.team.collective_errors():
            boxes = {part.periods for each in selections for part in each.parts} - {()}
            names = [each.choice.names for each in selections]
            metric = (
                distances.settle(names, boxes) if kind is not SearchSettings else _stored(boxes)
            )
            self.settings: S = _made(kind, {**options, "metric": metric})
            self._check_outputs(selections)
            is_map = is_geojson(self.outputs.get("output"))
            angles = place_columns(names[0], metric) if is_map else None
        require_same(job.team, self.settings)
        carrying = [
            each for name, each in zip(sources, selections, strict=True) if name != "reference"
        ]
        tables = [self.outputs[name] for name in ("output", "groups") if name in self.outputs]
        if owns_process and not tables:
            tables = [STDOUT]
        self._carrier, self._has_carried = Carrier(job, carrying, asked, tables), False
        # Only now, so that the budget counts the libraries that these files need.
        job.use(cast(Resources, options))
        # Ranks may have imported different libraries, but must plan with equal budgets.
        job.budget.set_aside(int(job.team.reduce(libraries.growth_bytes(), "MAX")))
        self._carrier.require_memory()
        if owns_process:
            fit_heap(job.budget)
            agree_on_drafts(job.team.broadcast({p: draft_for(p) for p in self.outputs.values()}))
        self._tell_choices(selections)
        self.title, self.reading = _title_of(paths), reading
        self.selections, self.choices = selections, [each.choice for each in selections]
        self.datasets = load_all(job, selections, reading, metric)
        for rows in self.datasets:
            if count := len(rows.numbering.dropped):
                _log.info(f"dropped {count:,} of {rows.input_starts[-1]:,} rows for missing values")
                job.monitor.facts["dropped"] = job.monitor.facts.get("dropped", 0) + count
        self.places = [Places(rows, angles) for rows in self.datasets[: len(carrying)] if angles]

    def carried_at(self, side: int, reported: Ints, is_all: bool = True) -> Block:
        """Return the carried columns of a short list of rows, which is the same on every rank.

        Call it after the search, with the input's own row numbers. `side` is 0 for the first
        input. The ids and the coordinates are left out, since such a list has them already.
        For each block of a list that has several, `is_all` must be false.
        """
        return self._carrier.columns_at(side, self.datasets[side].input_starts, reported, is_all)

    def require_carried(self, length: int) -> None:
        """Refuse before the search a list of the first input whose carried cells would not fit."""
        self._carrier.require_list(self.datasets[0].input_starts, length)

    def load_carried(self) -> None:
        """Add the carried columns to each dataset's `ids`, for a result as long as the input.

        Call it before `result_spans` or `fetch_ids`. A column may then give masked or tagged
        arrays. `io.tagged.joined` concatenates those, and `spread` puts them among gaps.
        """
        for side, rows in enumerate(() if self._has_carried else self.datasets):
            rows.ids |= self._carrier.whole_columns(side, rows.input_starts)
        self._has_carried = True

    def parameters(self) -> dict[str, Any]:
        """Not collective. The settings that a result file records."""
        known = vars(self.settings) | vars(self.settings.metric)
        known |= {
            "metric": known["name"],
            "by": ",".join(self.reading.by) or None,
            "version": __version__,
        }
        return {
            name: str(value) if isinstance(value, int) and value >= 2**63 else value  # beyond HDF5
            for name in _PARAMETERS
            if (value := known.get(name)) not in (None, ())
        }

    def finish(self) -> None:
        """Tell what was chosen, and write any statistics."""
        job, facts = self.job, self.job.monitor.facts
        infinite, resumed = job.team.reduce([self.infinite, job.monitor.counts["resumed"]])
        if infinite and isinstance(self.settings, Settings):
            warn(job, f"{infinite:,} of these scores are infinite: {self.settings.why_infinite}")
        if resumed:
            tasks = f"{resumed:,} finished partitions or pairs of blocks"
            _log.info(f"resumed: took {tasks} from the checkpoint in {job.checkpoint.folder}")
        plain = (name for name in facts if not isinstance(facts[name], list | dict))
        if summary := ", ".join(f"{name}: {facts[name]}" for name in plain):
            _log.info(summary)
        if "stats" in self.outputs:
            stats = gather_stats(job)
            with job.team.collective_errors():
                if job.team.rank == 0:
                    write_json(self.outputs["stats"], stats)

    def _check_outputs(self, selections: Sequence[Selection]) -> None:
        """Not collective. Refuse an output that lacks its library, or would harm an input."""
        tables = [path for path in self.outputs.values() if path.suffix.lower() in PARQUET_SUFFIXES]
        if tables:
            libraries.arrow("parquet")
        if "report" in self.outputs:
            libraries.optional("plotly.offline", "a report")
        if "kept" in self.outputs:
            from dtolf_mpi.data.cleaning import check_cleaned

            check_cleaned(selections[0].source, self.outputs["kept"])
        if self.job.team.rank or not self.outputs:
            return
        check_outputs(list(self.outputs.values()), [f for s in selections for f in s.source.files])
        for folder in (path.resolve() for each in selections for path in each.source.paths):
            if inside := [path for path in tables if folder in path.resolve().parents]:
                raise InputError(f"cannot write {inside[0]}: it would become part of the input")

    def _tell_choices(self, selections: Sequence[Selection]) -> None:
        facts, first = self.job.monitor.facts, selections[0].choice
        names = (each.source.readers[0].dataset for each in selections)
        if datasets := " and ".join(dict.fromkeys(filter(None, names))):
            facts["dataset"] = datasets
        facts["columns"], facts["left_out"] = first.names, first.reasons()
        if type(self.settings) is not SearchSettings:
            facts["metric"] = self.settings.metric.name
        for _, choice, _ in selections if _log.isEnabledFor(logging.INFO) else ():
            _log.info(f"{choice.schema.label}: {choice.describe()}")


def warn(job: Job, message: str) -> None:
    """Not collective. Python shows a warning also to callers who have set up no logging."""
    if job.team.rank == 0:
        _log.warning(message)


def require_same(team: Team, arguments: object) -> None:
    """Ranks that were called differently would fall out of step."""
    first = team.broadcast(arguments)
    with team.collective_errors():
        if arguments != first:
            raise InputError(f"rank {team.rank} passed {arguments}, but rank 0 passed {first}")


def _made(kind: Callable[..., T], options: Mapping[str, Any]) -> T:
    """A dataclass from those of the options that are its fields."""
    names = (field.name for field in fields(kind))  # type: ignore[arg-type]
    return kind(**{name: options[name] for name in names if name in options})


def _stored(boxes: set[tuple[float, ...]]) -> Metric:
    """Writing a store measures nothing, but the store can keep only one periodic box."""
    if len(boxes) > 1:
        raise InputError("the files have periodic boxes of different sizes; store them apart")
    return Metric()


def _path(name: str, given: Any) -> Path:
    suffix = {"report": ".html", "stats": ".json"}.get(name, "")
    if not isinstance(given, str | os.PathLike) or not str(given).lower().endswith(suffix):
        raise InputError(f"{name} must be a path that ends in {suffix}, not {given!r}")
    return Path(given).expanduser()


def _title_of(paths: Mapping[str, list[Path]]) -> str:
    name, own = next(iter(paths.items()))
    return (own[0].name if own else name) + (f" and {len(own) - 1} more" if len(own) > 1 else "")

"""The cells of the matrix. Each group varies one thing, around 2 million skewed rows at k = 20."""

from typing import NamedTuple

MILLION = 10**6
TREES, FAISS, SCIPY = ("scikit-learn", "pykdtree"), ("faiss",), ("scipy",)
JOBS = "outliers", "scores", "pairs"


class Cell(NamedTuple):
    job: str = "outliers"
    input: str = "towns"
    rows: int = 2 * MILLION  # or 0 for all of a real input
    columns: int = 2
    k: int = 20
    top: int = 100
    metric: str = "euclidean"
    suffix: str = ".h5"
    through: str = "2 ranks"  # or 2 threads, 1 rank, function, estimator
    options: tuple = ()
    peers: tuple = ("pykdtree",)  # what users run today

    def experts(self):
        """The pipelines that may be the fastest. wide.py has more for many columns."""
        if self.peers == FAISS:
            is_in_bytes = self.job != "pairs" and self.metric in ("euclidean", "cosine")
            return ("numkong",) * is_in_bytes
        if self.columns > 16:
            return ()
        if self.job == "pairs" or self.peers == SCIPY:
            return ("sorted scipy",)
        may_be_in_order = not self.rows or self.input.startswith("sorted")
        return ("sorted napf", *["napf"] * may_be_in_order)

    def describe(self):
        job = [self.job, *self.options]
        job += [f"k = {self.k}"] * (self.job != "pairs") + [f"top {self.top:,}"] * (self.top != 100)
        job += [self.metric] * (self.metric != "euclidean")
        data = [self.input] + [f"{self.rows:,} by {self.columns}"] * bool(self.rows)
        data += [self.suffix] * (self.suffix != ".h5")
        return ", ".join(job), ", ".join(data), self.through


def wide(job, columns, kind="vectors", rows=30_000, **others):
    return Cell(job, kind, rows, columns, **{"peers": FAISS} | others)


GROUPS = {
    "targets": [
        Cell(input="gshhg_shoreline", rows=0, k=6, peers=TREES),
        Cell(rows=10 * MILLION, peers=TREES),
        Cell(input="uniform", rows=5 * MILLION, columns=3, peers=TREES),
        Cell(input="stars", rows=500_000, columns=5, peers=TREES),
        Cell(input="adbench_cover", rows=0, peers=TREES),
        Cell(input="adbench_mammography", rows=0, peers=TREES),
        Cell(rows=10 * MILLION, k=6, peers=TREES),
        Cell("pairs", rows=10 * MILLION, top=1000),
    ],
    "real": [
        *(
            Cell(input=name, rows=0, k=6)
            for name in ("osm_nodes", "tiger_segments", "sdss_quasars")
        ),
        Cell(input="adbench_http", rows=0),
        Cell("pairs", "gshhg_shoreline", 0, options=("--distinct",)),
    ],
    "wide": [
        *(wide("pairs", 0, name, 0, top=1000) for name in ("mnist", "embeddings")),
        wide("pairs", 0, "embeddings", 0, top=1000, options=("--distinct",)),
        wide("pairs", 256, rows=60_000, top=1000),
        *(wide("outliers", 0, name, 0) for name in ("mnist", "embeddings")),
        wide("outliers", 256, rows=60_000),
        wide("outliers", 128, "noise", 60_000),
    ],
    "rows": [
        *(Cell(job, rows=rows) for rows in (1000, 100_000, 2 * MILLION) for job in JOBS),
        *(Cell(job, "sorted float32 towns", 100 * MILLION, k=6) for job in JOBS),
    ],
    "columns": [
        *(Cell(job, "clusters", 500_000, 4) for job in JOBS[::2]),
        *(Cell(job, "clusters", 200_000, 8) for job in JOBS[::2]),
        Cell("outliers", "noise", 60_000, 8, peers=("pykdtree", "faiss")),
        *(Cell(job, "clusters", 60_000, 16, peers=("pykdtree", "faiss")) for job in JOBS[::2]),
        *(wide(job, 32, "noise", 60_000) for job in JOBS[::2]),
        *(wide(job, 784, rows=20_000) for job in JOBS),
    ],
    "k": [
        *(Cell(k=k) for k in (1, 6, 100)),
        Cell(input="uniform", rows=500_000, columns=3, k=100),
        *(wide("outliers", 128, k=k) for k in (1, 100)),
        *(Cell(rows=50_000, k=k, peers=TREES[:1]) for k in (500, 2000)),
        Cell("scores", "uniform", 20_000, 8, k=2000, peers=TREES[:1]),
        wide("outliers", 128, rows=10_000, k=2000, peers=TREES[:1]),
    ],
    "top": [
        *(Cell(job, top=top) for job in JOBS[::2] for top in (10, 10_000)),
        wide("pairs", 128, top=10_000),
    ],
    "kinds": [
        *(
            Cell(job, kind, columns=5 if kind == "stars" else 2)
            for kind in ("sorted towns", "uniform", "stars", "piles")
            for job in JOBS
        ),
        *(wide(job, 64, "amounts") for job in JOBS[::2]),
    ],
    "metrics": [
        *(Cell(job, "stars", metric="haversine") for job in JOBS[::2]),
        *(Cell(metric=metric, peers=SCIPY) for metric in ("manhattan", "chebyshev")),
        Cell(input="uniform", rows=MILLION, columns=3, metric="periodic", peers=SCIPY),
        *(wide(job, 128, metric="cosine") for job in JOBS[::2]),
        *(wide(job, 64, metric="manhattan") for job in JOBS[::2]),
        wide("outliers", 64, metric="chebyshev", peers=SCIPY),
        wide("pairs", 1, "hashes", 100_000, metric="bits"),
        wide("pairs", 32, "answers", 50_000, metric="hamming"),
        wide("pairs", 64, "planted vectors", 50_000, metric="lsh"),
    ],
    "formats": [Cell(suffix=suffix) for suffix in (".npy", ".parquet", ".csv")],
    "interfaces": [
        *(Cell(job, through=through) for through in ("2 threads", "1 rank") for job in JOBS),
        *(
            Cell(job, rows=rows, through="function")
            for rows in (1000, 100_000, 2 * MILLION)
            for job in JOBS
        ),
        wide("outliers", 128, through="function"),
        wide("pairs", 128, through="function"),
        Cell("new", through="function"),
        wide("new", 128, through="function"),
        *(Cell("scores", rows=rows, through="estimator", peers=TREES) for rows in (1000, MILLION)),
        Cell("new", rows=MILLION, through="estimator"),
        *(wide(job, 128, through="estimator") for job in ("scores", "new")),
    ],
}

# Inputs that take over five seconds on one core.
LONG = [
    Cell(rows=20 * MILLION),
    Cell("scores", rows=10 * MILLION),
    Cell(input="uniform", rows=5 * MILLION, columns=3),
    Cell("pairs", "sorted float32 towns", 100 * MILLION),
    wide("outliers", 256, rows=60_000),
    wide("pairs", 128, "noise", 60_000),
]

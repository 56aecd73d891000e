"""The examples that end each command's --help."""

EXAMPLES = {
    "outliers": """
dtolf outliers records.csv --by species --top 20 --report misplaced.html
dtolf outliers table.parquet --rank-by global-distance --top 1% -o odd.csv
dtolf outliers scan.laz --rank-by mean-distance -k 8 --above 0.5 --kept clean.laz
""",
    "scores": """
dtolf scores records.csv --carry all -o scored.csv
dtolf scores today.parquet --reference table.parquet --scale robust -o scores.parquet
""",
    "pairs": """
dtolf pairs records.csv --id name --top 20
dtolf pairs train.parquet --metric cosine --top 1000 --recall 0.99 -o closest.csv
dtolf pairs snapshot.hdf5 --within 0.2 --groups haloes.h5
""",
    "match": """
dtolf match optical.fits --against radio.csv --within 1arcsec -o matches.csv
dtolf match shops.csv --against places.csv --within 50m --one-to-one -o joined.csv
""",
    "dedup": """
dtolf dedup train.parquet --metric cosine --within 0.1 -o unique.parquet --removed removed.csv
dtolf dedup test.parquet --against train.parquet --metric cosine --within 0.1 -o unseen.parquet
""",
    "neighbours": """
dtolf neighbours train.parquet --metric cosine -k 15 -o graph.h5
dtolf neighbours shops.csv --against places.csv -k 3 --within 2km -o near.csv
""",
    "partition": "dtolf partition table.parquet today.parquet -o store.h5",
    "info": "dtolf info records.csv",
    "doctor": "dtolf doctor\nmpiexec -n 2 dtolf doctor",
    "compile": "dtolf compile --metric euclidean --metric cosine",
}

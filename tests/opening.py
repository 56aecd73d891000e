"""Inputs opened as a command would, in this process."""

import csv
import io
from contextlib import contextmanager, redirect_stdout

import numpy as np

from dtolf_mpi.cli.commands.steps import start
from dtolf_mpi.cli.main import make_parser
from dtolf_mpi.cli.shell import as_typed
from dtolf_mpi.data.checks import check_values
from dtolf_mpi.errors import InputError
from dtolf_mpi.pairs.top_pairs import PairSettings
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.parallel.team import Team


def parse(*words):
    return make_parser().parse_args(list(map(str, words)))


@contextmanager
def worded_for_the_shell():
    try:
        yield
    except InputError as error:
        raise InputError(as_typed(error)) from error


def command(name, *words):
    with worded_for_the_shell(), Job(Team(None)) as job:
        (arguments := parse(name, *words)).run(job, arguments)


def printed(name, *words, comm=None):
    """What a command prints: its table, or its error."""
    try:
        with redirect_stdout(io.StringIO()) as output:
            (arguments := parse(name, *words)).run(Job(Team(comm)), arguments)
    except InputError as error:
        return f"error: {as_typed(error)}"
    return output.getvalue()


def values_of(rows):
    return np.concatenate([block for _, block in rows.in_row_order().numbered()])


def ids_of(rows, name):
    return rows.ids[name].take(np.arange(rows.input_starts[-1])).tolist()


def opened(*words):
    with worded_for_the_shell():
        (rows,) = start(Job(Team(None)), parse("pairs", *words), PairSettings).datasets
        check_values(rows)
    return rows


def read(*words):
    """The names and values of the columns that would be used."""
    rows = opened(*words)
    return rows.names, values_of(rows)


def read_csv(path):
    with open(path, newline="") as file:
        header, *lines = csv.reader(file)
    return dict(zip(header, map(list, zip(*lines, strict=True)), strict=True))

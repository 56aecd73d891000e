"""Inputs opened as a command would, in this process."""

import csv

import numpy as np

from dtolf_mpi.cli import commands
from dtolf_mpi.cli.main import make_parser
from dtolf_mpi.cli.opening import open_inputs
from dtolf_mpi.parallel.team import Team


def parse(*words):
    return make_parser().parse_args(list(map(str, words)))


def command(name, *words):
    getattr(commands, name)(Team(None), parse(name, *words))


def values_of(share):
    return np.concatenate([block for _, block in share.in_row_order().numbered()])


def opened(*words):
    (source,) = open_inputs(Team(None), parse("outliers", *words))
    return source


def read(*words):
    """The names and values of the columns that would be used."""
    source = opened(*words)
    return source.column_names, values_of(source.rows)


def read_csv(path):
    with open(path, newline="") as file:
        header, *lines = csv.reader(file)
    return dict(zip(header, map(list, zip(*lines, strict=True)), strict=True))

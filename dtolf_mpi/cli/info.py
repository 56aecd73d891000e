"""`dtolf info`: what is in the inputs, and what a job with the same options would read."""

from argparse import Namespace

from dtolf_mpi.cli.opening import inspect_files
from dtolf_mpi.errors import InputError
from dtolf_mpi.io.columns import Choice, Undecided, listing
from dtolf_mpi.io.hdf5_file import reading
from dtolf_mpi.io.hdf5_table import contents
from dtolf_mpi.io.inputs import Files
from dtolf_mpi.io.store import Store
from dtolf_mpi.io.text_input import TextInput
from dtolf_mpi.io.text_table import TextTable
from dtolf_mpi.parallel.team import Team
from dtolf_mpi.partition.parsing import read_text

_MOST_COLUMNS = 100  # of those that are used


def describe(team: Team, arguments: Namespace) -> None:
    """Collective. What a job would ask for is a finding here, and no error."""

    def say(topic: str, finding: object) -> None:
        if team.rank == 0:
            print(f"{topic:<9} {finding}", flush=True)

    source = None
    question: InputError | None = None
    with team.collective_errors():
        try:
            files = inspect_files(arguments.inputs, arguments)
            say("files", listing(str(table.path) for table in files.tables))
            for topic, finding in _format_of(files).items():
                say(topic, finding)
            choice = files.choose(arguments.columns)
            for number, line in enumerate(_column_lines(choice)):
                say("" if number else "columns", line)
            source = files.open(choice, allows_missing=True)
        except Undecided as error:
            question = error
    if isinstance(source, TextInput):  # only parsing can count its rows
        try:
            say("rows", f"{read_text(team, source)[0].total_rows:,}")
        except InputError as error:
            if not team.reduce(int(isinstance(error, Undecided))):  # only one rank knows its kind
                raise
            question = error
    if question:
        say("to decide", question)


def _format_of(files: Files) -> dict[str, str]:
    first = files.first
    if isinstance(first, TextTable):
        layout = first.layout
        header = f"header on line {layout.header.line + 1}" if layout.header else "no header"
        marks = f"delimiter {layout.delimiter!r}, decimal {layout.decimal!r}"
        return {"format": f"text; {marks}, {header}"}
    found = {}
    if isinstance(first, Store):
        partitions, dropped = len(first.manifest.count), len(first.manifest.dropped)
        found["store"] = f"{partitions:,} partitions, {dropped:,} rows dropped"
    elif first.name:
        with reading(first.path) as file:
            found = {"holds": contents(file), "dataset": first.name}
    rows = sum(table.rows for table in files.tables if not isinstance(table, TextTable))
    return found | {"rows": f"{rows:,}"} | ({"id": files.id_name} if files.id_name else {})


def _column_lines(choice: Choice) -> list[str]:
    shown = sorted([*choice.used[:_MOST_COLUMNS], *choice.left_out])
    width, lines = max(len(choice.names[column]) for column in shown), []
    for column in shown:
        verdict = choice.left_out.get(column)
        role = "used"
        if verdict:
            role = f"{'left out' if verdict.is_sure else 'in doubt'}: {verdict.reason}"
        lines.append(f"{column:>3}  {choice.names[column]:<{width}}  {role}")
    more = len(choice.names) - len(shown)
    return [*lines, f"and {more:,} more, all used"] if more > 0 else lines

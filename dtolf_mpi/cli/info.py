"""`dtolf info`: what is in the inputs, and what a job with the same options would read."""

from argparse import Namespace
from dataclasses import fields

from dtolf_mpi.data.columns import Choice, Purpose
from dtolf_mpi.data.inputs import Input
from dtolf_mpi.data.options import ReadOptions
from dtolf_mpi.errors import Question, listing
from dtolf_mpi.parallel.job import Job

_MOST_COLUMNS = 100  # the limit on listed columns, for the used and the unused ones each


def describe(job: Job, arguments: Namespace) -> None:
    """Collective. Print what the inputs hold. A question is printed here, rather than raised."""

    def say(topic: str, finding: object) -> None:
        if job.team.rank == 0:
            print(f"{topic:<9} {finding}", flush=True)

    names = {field.name for field in fields(ReadOptions)}
    options = ReadOptions(**{name: each for name, each in vars(arguments).items() if name in names})
    try:
        source = Input(job.team, "inputs", arguments.inputs, options.hints(False), carries_ids=True)
        first, is_text = source.readers[0], any(each.is_text for each in source.readers)
        say("files", listing(each.label for each in source.readers))
        rows = "" if is_text else f"{sum(each.size for each in source.readers):,}"
        findings = {"dataset": first.dataset, "rows": rows, "id": listing(source.id_names)}
        for topic, finding in (first.describe() | findings).items():
            if finding:
                say(topic, finding)
        choice = source.choose(Purpose())
        for number, line in enumerate(_column_lines(choice)):
            say("" if number else "columns", line)
        choice.check()
        with job.team.collective_errors():
            parts = source.parts(choice)
        if is_text:  # only parsing can count its rows
            from dtolf_mpi.data.loader import load
            from dtolf_mpi.data.missing import MissingRule

            say("rows", f"{load(job, source, choice, parts, MissingRule()).total_rows:,}")
    except Question as question:
        say("to decide", question.for_command())


def _column_lines(choice: Choice) -> list[str]:
    names = choice.schema.names
    shown = sorted([*choice.used[:_MOST_COLUMNS], *sorted(choice.left_out)[:_MOST_COLUMNS]])
    width, lines = max((len(names[column]) for column in shown), default=0), []
    for column in shown:
        verdict = choice.left_out.get(column)
        role = "used"
        if verdict:
            role = f"{'left out' if verdict.is_sure else 'in doubt'}: {verdict.reason}"
        lines.append(f"{column:>3}  {names[column]:<{width}}  {role}")
    used, others = (max(len(each) - _MOST_COLUMNS, 0) for each in (choice.used, choice.left_out))
    return [*lines, f"and {used:,} more used, {others:,} more left out"] if used + others else lines

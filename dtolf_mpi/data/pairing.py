"""Choosing columns that correspond in two inputs, in whatever order and spelling they are."""

from collections.abc import Sequence
from contextlib import suppress

from dtolf_mpi.data.columns import Choice, Purpose, choose_named
from dtolf_mpi.data.inputs import Input
from dtolf_mpi.data.options import ReadOptions
from dtolf_mpi.data.schema import Schema, is_usable
from dtolf_mpi.errors import Answer, InputError, Question, listing
from dtolf_mpi.io.names import angle_pairs


def choose_alike(
    inputs: Sequence[Input], options: ReadOptions, purpose: Purpose, has_reference: bool
) -> list[Choice]:
    """Choose columns in one input, the leader, and find the matching ones in the other.

    A reference leads, since a batch of new rows may be too small to judge.
    """
    leads_second = has_reference or bool(options.against_columns and not options.columns)
    leader, follower = (inputs[-1], inputs[0]) if leads_second else (inputs[0], inputs[-1])
    lead = leader.choose(purpose)
    if leader is follower:
        lead.check()
        return [lead]
    pairing = _Pairing(leader.schema, follower, purpose, leads_second)
    if lead.question:
        raise pairing.for_both(lead.question)
    if options.columns and options.against_columns:
        other = follower.choose(purpose)
    else:
        other = pairing.follow(lead)
    _align_angles(lead, other)
    return [other, lead] if leads_second else [lead, other]


def choose_like(lead: Choice, follower: Input, purpose: Purpose) -> Choice:
    """Find the columns that match those chosen earlier in another input."""
    other = _Pairing(lead.schema, follower, purpose, leads_second=True).follow(lead)
    _align_angles(lead, other)
    return other


def _align_angles(lead: Choice, other: Choice) -> None:
    pairs = [angle_pairs(each.names) if len(each.used) == 2 else [] for each in (lead, other)]
    if all(pairs):
        other.used = other.schema.in_order(other.used, pairs[0][0].order)


def options_for(
    schemas: Sequence[Schema], columns: Sequence[Sequence[int]]
) -> dict[str, list[str]]:
    """Return the options that would choose these columns of each input."""
    first, last = (schemas[n].spell(columns[n]) for n in (0, -1))
    return {"columns": first} | ({} if last == first else {"against_columns": last})


class _Pairing:
    def __init__(self, lead: Schema, follower: Input, purpose: Purpose, leads_second: bool) -> None:
        self._lead, self._follower, self._schema = lead, follower, follower.schema
        self._purpose, self._leads_second = purpose, leads_second

    def follow(self, lead: Choice) -> Choice:
        follower, wanted = self._follower, self._follower.hints.columns
        found = self._counterparts(lead.used)
        given = None
        with suppress(InputError):  # the names that were given may be the leader's alone
            given = self._schema.find(wanted)
        is_reordered = (
            self._lead.is_named and self._schema.is_named and set(found or ()) == set(given or ())
        )
        if given and len(given) == len(lead.used) and not is_reordered:
            found = given
        if found is None:
            raise self._mismatch(lead)
        if not self._leads_second and not wanted:
            self._ask_if_numeric_in_one(lead)
        return choose_named(self._schema, found, follower.id_columns)

    def for_both(self, question: Question) -> Question:
        """Return the leader's question, keeping only answers that the follower has columns for."""
        answers = []
        for options, purpose in question.answers:
            if "columns" not in options:
                answers.append(Answer(options, purpose))
            elif found := self._counterparts(columns := self._lead.find(options["columns"])):
                answers.append(Answer(self._options(columns, found), purpose))
        return Question(question.finding, *answers or question.answers)

    def _counterparts(self, columns: list[int]) -> list[int] | None:
        """Match the leader's columns by name or angle, or by position for vectors or no names."""
        lead, schema, follower = self._lead, self._schema, self._follower
        names, are_named = [lead.names[n] for n in columns], lead.is_named and schema.is_named
        if are_named:
            found = schema.find_angles(names) or [n for name in names for n in schema.lookup(name)]
            widths = (
                (len(own), len(schema.vectors.get(n, own))) for n, own in lead.vectors.items()
            )
            if len(found) == len(columns) and all(ours >= theirs for ours, theirs in widths):
                return found
        free = [column for column in range(len(schema.names)) if column not in follower.id_columns]
        if not are_named and len(free) == len(columns):
            return free
        own = follower.choose_default(self._purpose)
        titles = {*map(lead.title_of, columns)}, {*map(schema.title_of, own.used)}
        is_vector = len(columns) > 1 and all(len(each) == 1 for each in titles)
        fits = not own.question and len(own.used) == len(columns)
        return own.used if fits and (is_vector or not are_named) else None

    def _ask_if_numeric_in_one(self, lead: Choice) -> None:
        """Ask about a shared column that only the follower has numbers in: it may be damaged."""
        own = self._follower.choose_default(self._purpose)
        unread = (self._lead.names[column] for column in lead.watched)
        if own.is_open and (odd := [name for name in unread if name in own.names]):
            raise Question(
                f"{listing(odd)} has numbers in {self._schema.label} but not in {self._lead.label}",
                Answer({"columns": self._lead.spell(lead.used)}, "to go on without"),
            )

    def _mismatch(self, lead: Choice) -> Question:
        schema, own = self._schema, self._follower.choose_default(self._purpose)
        usable = [
            column for column in range(len(schema.names)) if is_usable(schema.field_of(column))
        ]
        doubts = [n for n, why in own.left_out.items() if not why.is_sure and n in usable]
        ways = [
            (list(ours.columns), list(theirs.columns))
            for ours in angle_pairs(self._lead.names, lead.used)
            for theirs in angle_pairs(schema.names, usable)
        ]
        ways += [(lead.used, own.used), (lead.used, sorted([*own.used, *doubts]))]
        places = {schema.names[column]: column for column in usable if schema.is_named}
        common = [column for column in lead.used if self._lead.names[column] in places]
        ways.append((common, [places[self._lead.names[column]] for column in common]))
        answers: list[Answer] = []
        for ours, theirs in ways:
            if len(ours) == len(theirs) > 0 and Answer(self._options(ours, theirs)) not in answers:
                answers.append(Answer(self._options(ours, theirs)))
        return Question(
            f"{self._lead.label} has the {len(lead.used)} columns {listing(lead.names)}, "
            f"but {schema.label} has {len(own.used)}: {listing(own.names)}",
            *answers,
        )

    def _options(self, ours: Sequence[int], theirs: Sequence[int]) -> dict[str, list[str]]:
        order = -1 if self._leads_second else 1
        return options_for([self._lead, self._schema][::order], [ours, theirs][::order])

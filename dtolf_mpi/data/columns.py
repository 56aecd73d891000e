"""Choosing the columns that are coordinates. If the table is ambiguous, the user is asked."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from dtolf_mpi.data.schema import Schema, is_usable
from dtolf_mpi.data.verdicts import (
    Verdict,
    is_named_as_labels,
    judge_array,
    judge_by_name,
    judge_table,
)
from dtolf_mpi.errors import Answer, InputError, Question, listing
from dtolf_mpi.io import reader
from dtolf_mpi.io.names import angle_pairs
from dtolf_mpi.io.notation import NUMBER, STANDS_IN, as_float, describe_cells
from dtolf_mpi.io.reader import Field


class Purpose(NamedTuple):
    """What the options say about the distance, which may settle the columns."""

    metric: str = "auto"
    is_flat: bool = False  # whether angles are to be taken as plain numbers
    sphere: str = ""  # set if the metric needs two angles: "sky", "haversine" or "either"


@dataclass
class Choice:
    """The columns to use, why each other one is left out, and any question for the user."""

    schema: Schema
    used: list[int]
    left_out: dict[int, Verdict]
    question: Question | None = None
    watched: list[int] = field(default_factory=list)  # left out provisionally; see `confirm`
    is_open: bool = False  # whether a numeric column found later would have been used too

    @property
    def names(self) -> list[str]:
        return [self.schema.names[column] for column in self.used]

    def check(self) -> None:
        if self.question:
            raise self.question

    def reasons(self) -> dict[str, str]:
        """Return the reason for each column or vector that is left out, by its name."""
        used = set(map(self.schema.title_of, self.used))
        titles = {n: self.schema.title_of(n) for n in sorted(self.left_out)}
        names = {n: self.schema.names[n] if title in used else title for n, title in titles.items()}
        return {name: self.left_out[column].reason for column, name in names.items()}

    def describe(self) -> str:
        reasons = listing(f"{name} ({reason})" for name, reason in self.reasons().items())
        used = self.schema.spell(self.used) if self.schema.vectors else self.names
        return f"columns used: {listing(used)}; left out: {reasons or 'none'}"

    def confirm(self, samples: Mapping[int, list[str]], late: Mapping[str, Field]) -> None:
        """Ask about any column that the whole input shows to differ from its first rows.

        `samples` has cells from all over each watched column. `late` has the fields that were
        absent from the first rows.
        """
        doubts = {n: why for n in self.watched if (why := self._judge_again(n, samples[n]))}
        if doubts:
            raise _ask_about(self.schema, self.used, doubts)
        if late and self.is_open:
            them, used = listing(map(repr, sorted(late))), self.schema.spell(self.used)
            answers = [Answer({"columns": used}, f"to leave out {them}")]
            if not any(each.members for each in late.values()):
                answers.append(Answer({"columns": [*used, *sorted(late)]}, f"to use {them}"))
            finding = f"{self.schema.label}: {them} first has numbers far below the first rows"
            raise Question(finding, *answers)

    def _judge_again(self, column: int, cells: list[str]) -> Verdict | None:
        name, kind = self.schema.names[column], self.schema.field_of(column).kind
        numbers = np.array([as_float(cell) for cell in cells if NUMBER[".,"].fullmatch(cell)])
        by_name = judge_by_name(name, numbers) if len(numbers) else None
        if not cells or (by_name and by_name.is_sure):
            return None
        if self.left_out[column].reason.endswith("by its name"):
            return by_name or Verdict("is named like an id, but has fractions", is_sure=False)
        found = describe_cells(name, cells)
        if not found.kind or (found.is_doubtful and kind == reader.TEXT):
            start = "text" if kind == reader.TEXT else "empty"
            reason = f"is {start} in its first rows, but has numbers below"
            return Verdict(reason, is_sure=False, is_usable=not found.notation)
        return None


def choose_named(schema: Schema, columns: list[int], ids: Collection[int]) -> Choice:
    for column in columns:
        if not is_usable(own := schema.field_of(column)):
            fault = own.kind if own.is_doubtful else f"holds {own.kind}, not numbers"
            raise InputError(f"{schema.label}, column {schema.names[column]!r} {fault}")
    return Choice(schema, columns, _others(schema, columns, ids, "not chosen"))


def choose_default(schema: Schema, ids: Collection[int], purpose: Purpose) -> Choice:
    free = [column for column in range(len(schema.names)) if column not in ids]
    numeric = [n for n in free if is_usable(schema.field_of(n)) and not _is_set_aside(schema, n)]
    if not schema.is_judged:
        return _checked(Choice(schema, free, _others(schema, free, ids, "")))
    found = [] if purpose.is_flat else angle_pairs(schema.names, numeric)
    suited = [pair for pair in found if purpose.sphere == ("sky" if pair.is_sky else "haversine")]
    pairs = [list(pair.columns) for pair in suited or found]
    leads = pairs if pairs and purpose.sphere else _leading_sets(schema, free, purpose)
    if leads and purpose.sphere and (projection := schema.field_of(leads[0][0]).projection):
        raise InputError(f"{schema.label} has no angles, but x and y in {projection}")
    if not leads:
        choice = _judged(schema, free, ids, purpose)
        doubts = {n: why for n, why in choice.left_out.items() if not why.is_sure}
        if pairs and choice.used != pairs[0]:
            choice.question = _ask_about_angles(schema, pairs, choice.used)
        elif doubts:
            choice.question = _ask_about(schema, choice.used, doubts)
        return _checked(choice)
    beside = f"beside {listing(schema.spell(leads[0]))}"
    choice = Choice(schema, leads[0], _others(schema, leads[0], ids, beside))
    if schema.field_of(leads[0][0]).is_position:
        pairs = [pair for pair in pairs if set(pair) < set(leads[0])]
    if len(leads) > 1:
        answers = (Answer({"columns": schema.spell(each)}) for each in leads)
        choice.question = Question(f"{schema.label} has several sets of coordinates", *answers)
    elif pairs and pairs != leads:
        choice.question = _ask_about_angles(schema, pairs, leads[0])
    return choice


def _is_set_aside(schema: Schema, column: int) -> bool:
    own = schema.field_of(column)
    return bool(own.kind) and not own.is_doubtful and own.kind != reader.EMPTY


def _others(
    schema: Schema, used: Iterable[int], ids: Collection[int], reason: str
) -> dict[int, Verdict]:
    rest = sorted(set(range(len(schema.names))).difference(used))
    kinds = {n: schema.field_of(n).kind if _is_set_aside(schema, n) else reason for n in rest}
    return {n: Verdict("the id" if n in ids else kind) for n, kind in kinds.items()}


def _leading_sets(schema: Schema, free: list[int], purpose: Purpose) -> list[list[int]]:
    """Find column sets to use alone: hashes under `bits`, the format's own points, or vectors."""
    by_field: dict[int, list[int]] = {}
    for column in free:
        by_field.setdefault(schema.places[column].field, []).append(column)
    fields = [(schema.fields[number], own) for number, own in by_field.items()]
    if purpose.metric == "bits":
        hashes = [own for each, own in fields if each.kind == reader.HASH]
        hashes += [own for f, own in fields if "hash" in f.name.lower() and not f.kind]
        if hashes:
            return hashes
    positions = [(each, own) for each, own in fields if each.is_position]
    if any(each.members for each, _ in positions):
        return [own for _, own in positions]
    if positions:  # one field for each axis
        return [[column for _, own in positions for column in own]]
    vectors = [(each, own) for each, own in fields if each.name in schema.vectors and not each.kind]
    if embeddings := [own for each, own in vectors if _is_embedding(each)]:
        return embeddings
    heads = (schema.heads[column] for column in free if column in schema.heads)
    has_fractions = any((np.floor(head) < head).any() for head in heads)
    return [] if has_fractions else [own for _, own in vectors]


def _is_embedding(vector: Field) -> bool:
    """Detect a likely embedding. Other lists, such as tags, must not displace measurements."""
    is_plausible = vector.dtype.kind == "f" and len(vector.members) > 1 and not vector.is_doubtful
    return is_plausible and not is_named_as_labels(vector.name)


def _judged(schema: Schema, free: list[int], ids: Collection[int], purpose: Purpose) -> Choice:
    left_out = {column: Verdict("the id") for column in ids}
    for column in free:
        own, head = schema.field_of(column), schema.heads.get(column)
        is_guess = own.kind == reader.TEXT and schema.guesses_types and not own.notation
        if own.kind:
            left_out[column] = Verdict(
                own.kind, not own.is_doubtful, is_guess or own.kind == reader.EMPTY
            )
        elif own.name in schema.vectors:
            left_out[column] = Verdict("may be a vector to use alone", is_sure=False)
        elif head is not None and schema.is_named and len(head) and np.isnan(head).all():
            left_out[column] = Verdict(reader.EMPTY, is_provisional=True)
    heads = {n: head for n, head in schema.heads.items() if n not in left_out}
    if schema.is_named or schema.is_text:
        left_out |= judge_table(schema.names, heads, purpose.metric == "hamming")
    else:
        left_out |= judge_array(heads)
    for pair in angle_pairs(schema.names, free):
        for column in pair.columns:
            if schema.field_of(column).kind in (reader.TEXT, "dates"):
                left_out[column] = Verdict("is named as an angle, but holds text", is_sure=False)
    used = [column for column in free if column not in left_out]
    truths = [n for n in free if schema.field_of(n).kind == reader.TRUTH]
    is_settled = all(why.is_sure for why in left_out.values())
    if not used and is_settled and all(is_usable(schema.field_of(n)) for n in truths):
        used = truths  # the table has nothing usable but booleans
    left_out = {column: left_out[column] for column in sorted(set(left_out) - set(used))}
    watched = [column for column, why in left_out.items() if why.is_provisional]
    return Choice(schema, used, left_out, watched=watched, is_open=True)


def _checked(choice: Choice) -> Choice:
    if not choice.used and not choice.question:
        schema, reasons = choice.schema, choice.reasons()
        only = listing(f"{name} ({reason})" for name, reason in reasons.items())
        usable = [n for n in choice.left_out if is_usable(schema.field_of(n))]
        usable = [n for n in usable if choice.left_out[n].reason not in ("the id", reader.HASH)]
        answers = [Answer({"columns": schema.spell(usable)}, "to use those")] if usable else []
        if reader.HASH in reasons.values():
            only += "; pairs compares such hashes under the metric bits"
        finding = f"{schema.label} has no column of coordinates, only {only}"
        choice.question = Question(
            finding if reasons else f"{schema.label} has no columns", *answers
        )
    return choice


def _ask_about(schema: Schema, used: Sequence[int], doubts: Mapping[int, Verdict]) -> Question:
    titles = {schema.title_of(column): why.reason for column, why in doubts.items()}
    found = listing(f"{title!r} {reason}" for title, reason in titles.items())
    them = "it" if len(titles) == 1 else "them"
    usable = [n for n, why in doubts.items() if is_usable(schema.field_of(n)) and why.is_usable]
    vectors = [title for title in titles if title in schema.vectors]
    usable = [column for column in usable if schema.title_of(column) not in vectors]
    answers = [Answer({"columns": schema.spell(used)}, f"to leave {them} out")] if used else []
    if usable:
        them = them if len(usable) == len(doubts) else listing(schema.spell(usable))
        answers.append(
            Answer({"columns": schema.spell(sorted([*used, *usable]))}, f"to use {them}")
        )
    answers += [Answer({"columns": [title]}, f"to use {title} alone") for title in vectors]
    if words := list(dict.fromkeys(filter(None, (schema.field_of(n).stand_in for n in doubts)))):
        answers.append(Answer({"missing_values": [*schema.missing_words, *words]}, STANDS_IN))
    return Question(f"{schema.label}: {found}", *answers)


def _ask_about_angles(schema: Schema, pairs: list[list[int]], used: list[int]) -> Question:
    angles = " and ".join(schema.names[column] for column in pairs[0])
    answers = [
        Answer({"columns": schema.spell(pair)}, "for distances on the sphere") for pair in pairs
    ]
    if used and used not in pairs:
        answers.append(Answer({"columns": schema.spell(used)}, "to use these as plain numbers"))
    return Question(f"{schema.label} has the angles {angles} beside other numbers", *answers)

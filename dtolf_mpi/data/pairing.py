"""Choosing columns that correspond in two inputs, in whatever order and spelling they are."""

from collections.abc import Sequence

from dtolf_mpi.data.columns import Choice, Purpose, choose_named
from dtolf_mpi.data.inputs import Input
from dtolf_mpi.data.options import ReadOptions
from dtolf_mpi.errors import Answer, InputError, Question, listing
from dtolf_mpi.io.names import angle_pairs


def choose_alike(
    inputs: Sequence[Input], options: ReadOptions, purpose: Purpose, has_reference: bool
) -> list[Choice]:
    """A reference decides alone, since a batch of new rows may be too small to judge."""
    leads_second = has_reference or bool(options.against_columns and not options.columns)
    leader, follower = (inputs[-1], inputs[0]) if leads_second else (inputs[0], inputs[-1])
    choice = leader.choose(purpose)
    choice.check()
    if leader is follower:
        return [choice]
    own = _Follower(follower, choice, leads_second, purpose)
    other = own.choose(is_given=bool(options.columns and options.against_columns))
    pairs = [angle_pairs(each.names) if len(each.used) == 2 else [] for each in (choice, other)]
    if all(pairs):
        other.used = other.schema.in_order(other.used, pairs[0][0].order)
    return [other, choice] if leads_second else [choice, other]


def options_for(
    choices: Sequence[Choice], columns: Sequence[Sequence[int]]
) -> dict[str, list[str]]:
    """The options that choose these columns of each input."""
    first, *others = (each.schema.spell(own) for each, own in zip(choices, columns, strict=True))
    return {"columns": first} | ({} if others in ([], [first]) else {"against_columns": others[0]})


class _Follower:
    def __init__(self, source: Input, lead: Choice, leads_second: bool, purpose: Purpose) -> None:
        self._source, self._schema, self._lead = source, source.schema, lead
        self._leads_second, self._purpose = leads_second, purpose

    def choose(self, is_given: bool) -> Choice:
        source, schema, lead = self._source, self._schema, self._lead
        wanted, are_named = source.hints.columns, schema.is_named and lead.schema.is_named
        if not is_given and are_named and (found := self._by_name()):
            return found
        if is_given or (wanted and all(schema.lookup(n) or n[:1].isdigit() for n in wanted)):
            return source.choose(self._purpose)
        free = [column for column in range(len(schema.names)) if column not in source.id_columns]
        if not are_named and len(free) == len(lead.used):
            return self._named(free)
        own = source.choose_default(self._purpose)
        is_vector = all(len(set(map(c.schema.title_of, c.used))) == 1 for c in (own, lead))
        by_place = not are_named or (is_vector and len(lead.used) > 1)
        if by_place and not own.question and len(own.used) == len(lead.used):
            return own
        raise self._mismatch(own)

    def _by_name(self) -> Choice | None:
        schema, lead = self._schema, self._lead
        try:
            has_all = all(map(schema.lookup, lead.names)) or len(lead.used) == 2
            columns = schema.find(lead.names) if has_all else []
        except InputError:
            columns = []
        if len(columns) != len(lead.used) or any(
            n.isdecimal() and not schema.lookup(n) for n in lead.names
        ):
            return None
        found = self._named(columns)
        if not self._leads_second and not self._source.hints.columns:
            # A column that both have, but that only one has numbers in, may be spoilt in the other.
            spoilt = (lead.schema.names[column] for column in lead.watched)
            own = self._source.choose_default(self._purpose)
            if odd := [name for name in spoilt if name in own.names and own.is_open]:
                raise Question(
                    f"{listing(odd)} has numbers in {schema.label}, but not in {lead.schema.label}",
                    Answer({"columns": lead.schema.spell(lead.used)}, "to go on without"),
                )
        return found

    def _named(self, columns: list[int]) -> Choice:
        return choose_named(self._schema, columns, self._source.id_columns)

    def _mismatch(self, own: Choice) -> Question:
        lead, schema, answers = self._lead, self._schema, []
        pairs = [list(pair.columns) for pair in angle_pairs(schema.names)]
        doubts = [column for column, why in own.left_out.items() if not why.is_sure]
        for columns in (*pairs, own.used, sorted([*own.used, *doubts])):
            both = [(lead, lead.used), (own, columns)][:: -1 if self._leads_second else 1]
            answer = Answer(options_for(*zip(*both, strict=True)), "to pair them in this order")
            if len(columns) == len(lead.used) and answer not in answers:
                answers.append(answer)
        if common := [name for name in lead.names if name in own.names and schema.is_named]:
            answers.append(Answer({"columns": common}, "for those that both have"))
        return Question(
            f"{lead.schema.label} has the {len(lead.used)} columns {listing(lead.names)}, "
            f"but {schema.label} has {len(own.used)}: {listing(own.names)}",
            *answers,
        )

"""Choosing the same columns in two inputs that are compared."""

from dtolf_mpi.errors import InputError
from dtolf_mpi.io.columns import Choice, listing
from dtolf_mpi.io.inputs import Files


def choose_alike(
    inputs: list[Files], wanted: list[str] | None, has_reference: bool
) -> list[Choice]:
    """Inputs that are compared must agree on their columns, in whatever order their files are.

    A reference decides alone, since a batch of new rows may be too small to judge.
    """
    leader, follower = (inputs[-1], inputs[0]) if has_reference else (inputs[0], inputs[-1])
    choice = leader.choose(wanted)
    choice.check(leader.first.path)
    if leader is follower:
        return [choice]
    names, other = [choice.names[column] for column in choice.used], follower.choose(wanted)
    own = [other.names[column] for column in other.used]
    if not (leader.first.is_named and follower.first.is_named):
        if has_reference and not wanted and len(other.names) == len(names):
            other = follower.choose(range(len(names)))
    elif has_reference and not wanted:
        other = follower.choose(names)
    elif set(own) == set(names) or not wanted:
        if not wanted:
            other.check(follower.first.path)
        # A column that both have, and only one would use, may be spoilt in the other.
        if not set(names) <= set(own) or set(own) & set(choice.names) - set(names):
            raise InputError(
                f"{leader.first.path} has the columns {listing(names)}, but "
                f"{follower.first.path} has {listing(own)}; "
                "rename them, or give --columns as numbers"
            )
        other = follower.choose(names)
    return [other, choice] if has_reference else [choice, other]

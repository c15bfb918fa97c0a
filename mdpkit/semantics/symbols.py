"""Finds the symbols that a model's sets and types introduce."""

from collections.abc import Iterator, Mapping, Sequence

from mdpkit.errors import ModelError
from mdpkit.semantics.scope import quoted
from mdpkit.syntax import tree
from mdpkit.syntax.tree import Declaration

_NUMBERS = ("pi", "π", "inf")


def collect_symbols(declarations: Sequence[Declaration], declared: Mapping[str, Declaration]) -> dict[str, int]:
    """Each symbol's code, in order of first appearance."""
    codes: dict[str, int] = {}
    for members in _literal_sets(declarations):
        fresh = [item for item in members.items if isinstance(item, tree.Name) and item.name not in declared]
        if all(item.name in _NUMBERS for item in fresh):
            continue
        if other := next((item for item in members.items if item not in fresh), None):
            is_name = isinstance(other, tree.Name)
            what = f"the {declared[other.name].keyword}" if isinstance(other, tree.Name) else "the value"
            fix = "rename one of them, or mend the spelling" if is_name else "a set holds symbols or numbers"
            raise ModelError(
                f"this set mixes the symbol `{fresh[0].name}` with {what} {quoted(other)}; {fix}", other.place
            )
        for item in fresh:
            codes.setdefault(item.name, len(codes))
    return codes


def _literal_sets(declarations: Sequence[Declaration]) -> Iterator[tree.Members]:
    for declaration in declarations:
        written = [declaration.value if declaration.keyword == "set" else declaration.type]
        if declaration.keyword in ("param", "state", "action"):
            written += [axis.over for axis in declaration.axes]
        yield from (members for members in written if isinstance(members, tree.Members))

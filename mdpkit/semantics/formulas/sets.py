"""Sets and types, and the loops and membership tests over them."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import pairwise

from mdpkit._support import limits, units
from mdpkit.ir.analysis.bounds import bounds
from mdpkit.ir.expressions import build
from mdpkit.ir.expressions.graph import unnamed, with_dependencies
from mdpkit.ir.expressions.nodes import (
    CALLS,
    FALSE,
    TRUE,
    Apply,
    Array,
    Check,
    Const,
    Element,
    Fails,
    Fit,
    Index,
    Input,
    Locate,
    Named,
    Node,
)
from mdpkit.ir.records.arithmetic import near
from mdpkit.ir.types import BOOLEANS, Domain, FiniteSet, Interval, Kind, Scalar, positions, show_number
from mdpkit.semantics.formulas.scope import Scope, quoted
from mdpkit.syntax import tree
from mdpkit.syntax.tree import Syntax

_WIDEST_RANGE = 1 << 20  # a whole number with wider bounds is taken as an `int`


def unit_of(node: Node) -> str:
    """The unit that a number, or a param set to one, was written in."""
    node = unnamed(node)
    if isinstance(node, Apply) and node.operation == "neg":
        node = unnamed(node.operand)
    return getattr(node, "unit", "")


def domain_of(scope: Scope, syntax: Syntax) -> Domain:
    match syntax:
        case tree.Name(name="int" | "real" | "complex" as name) if not _names_a_set(scope, syntax):
            return Interval(Kind(name))
        case tree.Subscript(array=tree.Name(name="real"), indices=ends):
            return _interval(scope, syntax, ends)
        case tree.Binned():
            interval = domain_of(scope, syntax.interval)
            if not isinstance(interval, Interval) or not 0 < interval.high - interval.low < math.inf:
                raise scope.error("`bins` needs a real range with two ends, as in `real[0, 1] bins 11`", syntax)
            bins = scope.whole_number(syntax.bins, "the number of bins", 2, limits.LISTED_SET_SIZE)
            return replace(interval, bins=bins)
    return nonempty_set(scope, syntax)


def _names_a_set(scope: Scope, name: tree.Name) -> bool:
    return isinstance(scope.local.get(name.name), FiniteSet) or name.name in scope.names.set_names


def _interval(scope: Scope, syntax: Syntax, ends: Sequence[Syntax]) -> Interval:
    if len(ends) != 2:
        raise scope.error("a real range has two ends, as in `real[0, 1]`", syntax)
    low, high = (float(scope.constant(scope.number(end), end, "the end of a range")) for end in ends)
    if low > high:
        raise scope.error(f"this range is empty: {show_number(low)} is above {show_number(high)}", syntax)
    written = [_unit_shown(scope.number(end)) for end in ends]
    return Interval(Kind.REAL, low, high, unit=next(filter(None, written[:: 1 if -low > high else -1]), ""))


def _unit_shown(node: Node) -> str:
    """As `unit_of`, but also of a multiple, such as `2 * b_max`."""
    node = unnamed(node)
    operation = node.operation
    if operation == "as_real":
        return _unit_shown(node.operand)
    if operation not in ("*", "/"):
        return unit_of(node)
    left, right = node.args
    has_unit = [any(getattr(part, "unit", "") for part in with_dependencies([side])) for side in node.args]
    return _unit_shown(left) if not has_unit[1] else _unit_shown(right) if operation == "*" and not has_unit[0] else ""


def nonempty_set(scope: Scope, syntax: Syntax) -> FiniteSet:
    members = finite_set(scope, syntax)
    if not members:
        raise scope.error(f"{quoted(syntax)} is empty", syntax)
    return members


def finite_set(scope: Scope, syntax: Syntax) -> FiniteSet:
    match syntax:
        case tree.Name(name="bool") if not _names_a_set(scope, syntax):
            return BOOLEANS
        case tree.Range():
            return _range(scope, syntax)
        case tree.Members():
            return _listed(scope, syntax)
    value = scope.value(syntax)
    if not isinstance(value, FiniteSet):
        raise scope.error(f"{quoted(syntax)} is not a set; write a range, as in `1..N`, or a list in braces", syntax)
    return value


def set_of(kind: Kind, members: Sequence[Scalar], labels: Sequence[str] = ()) -> FiniteSet:
    if (
        kind is not Kind.REAL
        and members
        and list(members) == list(range(int(members[0]), int(members[0]) + len(members)))
    ):
        return FiniteSet(kind, range(int(members[0]), int(members[-1]) + 1), tuple(labels))
    return FiniteSet(kind, tuple(map(kind.cast, members)), tuple(labels))


def set_of_symbols(scope: Scope, symbols: Iterable[str]) -> FiniteSet:
    names = sorted(symbols, key=scope.names.symbols.__getitem__)
    return set_of(Kind.SYMBOL, [scope.names.symbols[name] for name in names], names)


def domain_of_value(scope: Scope, value: Node) -> Domain:
    """The declared type of a variable, even through a `let` that copies it; else whatever the value can be."""
    inner = value
    while isinstance(inner, Named | Array | Element):
        inner = inner.array if isinstance(inner, Element) else inner.body
    if isinstance(inner, Input | Fit):
        return inner.domain
    found = value.type
    if found.kind is Kind.SYMBOL:
        return set_of_symbols(scope, found.symbols)
    if found.kind is Kind.INT and found.high - found.low < _WIDEST_RANGE:
        return FiniteSet(Kind.INT, range(found.low, found.high + 1))
    return BOOLEANS if found.kind is Kind.BOOL else Interval(found.kind)


def _listed(scope: Scope, syntax: tree.Members) -> FiniteSet:
    if syntax in scope.names.mixed_sets:
        raise scope.names.mixed_sets[syntax]
    nodes = scope.alike([scope.scalar(item) for item in syntax.items], syntax)
    if build.common_kind(nodes) is Kind.COMPLEX:
        raise scope.error("a set cannot hold complex numbers; list the phases, and take exp(1j * phase)", syntax)
    values = [scope.constant(node, item, "a set's member") for node, item in zip(nodes, syntax.items, strict=True)]
    ranked = sorted(range(len(values)), key=values.__getitem__)
    for first, second in pairwise(ranked):
        if near(values[second], values[first]):
            raise scope.error("this value is in the set twice", syntax.items[max(first, second)])
    kind = build.common_kind(nodes)
    if kind is Kind.SYMBOL:
        return set_of(kind, values, [scope.names.symbol_names[code] for code in values])
    written = [unit_of(node) for node in nodes]
    return set_of(kind, values, list(map(units.show, values, written)) if any(written) else ())


def _range(scope: Scope, syntax: tree.Range) -> FiniteSet:
    parts = [syntax.low, syntax.high, *([syntax.step] if syntax.step else [])]
    nodes = [scope.number(part) for part in parts]
    values = [scope.constant(node, part, "a range") for node, part in zip(nodes, parts, strict=True)]
    written = [unit_of(node) for node in nodes]
    if not all(map(math.isfinite, values)):
        raise scope.error("a range needs finite ends; `int` and `real` are the types without any", syntax)
    if any(map(units.is_level, written)):
        return _level_range(scope, syntax, values, written)
    unit = next((unit for unit in written if unit), "")
    if not syntax.step:
        if not units.is_plain(unit) or not all(near(float(value), round(value)) for value in values):
            raise scope.error("a range whose ends are not plain whole numbers needs a `step`", syntax)
        values = [*map(round, values), 1]
        unit = ""
    low, high, step = (Fraction(repr(value + 0)) for value in values)
    count = _count(scope, syntax, low, high, step)
    is_whole = low.denominator == step.denominator == 1 and abs(low) + abs(high) + abs(step) < limits.INTEGER
    if is_whole and units.is_plain(unit) and (step == 1 or count <= limits.LISTED_SET_SIZE):
        return FiniteSet(Kind.INT, range(int(low), int(low + count * step), int(step)))
    members = _evenly(scope, syntax, low, high, step, count)
    return set_of(Kind.REAL, members, [units.show(member, unit) for member in members] if unit else ())


def _count(scope: Scope, syntax: Syntax, low: Fraction, high: Fraction, step: Fraction) -> int:
    if step == 0:
        raise scope.error("a range's step cannot be 0", syntax)
    steps = (high - low) / step
    if steps > limits.RANGE_SIZE:
        raise scope.error(f"a range may have at most {limits.RANGE_SIZE:.0e} members; `int` has no ends", syntax)
    return max(0, (round(steps) if abs(steps - round(steps)) < 1e-9 else math.floor(steps)) + 1)


def _evenly(scope: Scope, syntax: Syntax, low: Fraction, high: Fraction, step: Fraction, count: int) -> list[float]:
    if count > limits.LISTED_SET_SIZE:
        raise scope.error(f"a range with a `step` may have at most {limits.LISTED_SET_SIZE:,} members", syntax)
    scale = math.lcm(low.denominator, step.denominator)
    first = int(low * scale)
    stride = int(step * scale)
    noise = abs(float(step)) * 1e-9
    members = [(first + number * stride) / scale for number in range(count)]
    # A step such as 1/3 has no exact decimal, and would just miss 0 and the upper end.
    return [0.0 if abs(member) < noise else float(high) if abs(member - high) < noise else member for member in members]


def _level_range(scope: Scope, syntax: tree.Range, values: list[float], written: list[str]) -> FiniteSet:
    if written[2:] != ["dB"] or not all(map(units.is_level, written)):
        raise scope.error("a range in dB has both ends in dB and a step in dB, as in `0 dBm..30 dBm step 5 dB`", syntax)
    unit = written[0]
    low, high, step = (Fraction(repr(units.from_si(*part))) for part in zip(values, [unit, unit, "dB"], strict=True))
    levels = _evenly(scope, syntax, low, high, step, _count(scope, syntax, low, high, step))
    members = [units.to_si(Fraction(repr(level)), unit) for level in levels]
    return set_of(Kind.REAL, members, [f"{level:g} {unit}" for level in levels])


def varying_ends(scope: Scope, syntax: Syntax) -> tuple[Node, Node] | None:
    """The ends of a range, such as `0..q`, that is not the same on every step."""
    if not isinstance(syntax, tree.Range) or syntax.step:
        return None
    low = scope.number(syntax.low)
    high = scope.number(syntax.high)
    if low.is_constant and high.is_constant:
        return None
    if Kind.REAL in (low.type.kind, high.type.kind):
        raise scope.error("a range that varies needs whole numbers as its ends", syntax)
    return build.as_kind(low, Kind.INT), build.as_kind(high, Kind.INT)


def open_loop(scope: Scope, loop: tree.Loop) -> tuple[Scope, tuple[Index, ...], Node]:
    """The scope inside a loop, its indexes, and the test that an element must pass to count."""
    indices: list[Index] = []
    tests = []
    for axis in loop.axes:
        assert axis.name
        if axis.name in [index.name for index in indices]:
            raise scope.error(f"the index `{axis.name}` is named twice", axis)
        if ends := varying_ends(scope, axis.over):
            found = bounds(ends)
            first = float(found[ends[0]].low)
            last = float(found[ends[1]].high)
            if not last - first < limits.LISTED_SET_SIZE:
                raise scope.error("this range has no known largest size; bound its ends with `min` or `clip`", axis)
            widest = range(int(first), int(max(first, last)) + 1)
            indices.append(Index(axis.name, FiniteSet(Kind.INT, widest)))
            tests += [build.apply("<=", ends[0], indices[-1]), build.apply("<=", indices[-1], ends[1])]
        elif members := finite_set(scope, axis.over):
            indices.append(Index(axis.name, members))
        else:  # one member that is skipped, so that no back end meets a loop of length 0
            indices.append(Index(axis.name, positions(1)))
            tests.append(FALSE)
        scope = scope.binding(**{axis.name: indices[-1]})
    keep = build.both(*tests, *([scope.condition(loop.keep)] if loop.keep else []))
    return scope, tuple(indices), keep


def check_comparable(scope: Scope, left: Node, right: Node, syntax: Syntax) -> None:
    for side in (left, right):
        scope.not_complex(side, syntax)
    if (left.type.kind is Kind.SYMBOL) != (right.type.kind is Kind.SYMBOL):
        raise scope.error("this compares a symbol with a number", syntax)
    if left.type.kind is not Kind.SYMBOL or not left.type.symbols.isdisjoint(right.type.symbols):
        return
    if all(
        isinstance(side, Const) or (side.is_constant and getattr(side, "role", "") in CALLS) for side in (left, right)
    ):
        return  # a def that was given a literal symbol
    sides = [scope.names.possible_symbols(side) for side in (left, right)]
    if sides[0].isdisjoint(sides[1]):
        narrow, wide = sorted(map(sorted, sides), key=len)
        message = f"`{', '.join(narrow)}` is not among the symbols of the other side: {{{', '.join(wide)}}}"
        raise scope.error(message, syntax)


def membership(scope: Scope, element: Node, within: Syntax) -> Node:
    if isinstance(within, tree.Members):
        tests = []
        for item in within.items:
            check_comparable(scope, element, member := scope.scalar(item), item)
            tests.append(build.apply("==", element, member))
        return build.either(*tests)
    ends = varying_ends(scope, within)
    domain = Interval(Kind.INT) if ends else finite_set(scope, within) if isinstance(within, tree.Range) else None
    domain = domain_of(scope, within) if domain is None else domain
    check_comparable(scope, element, Index("", domain) if isinstance(domain, FiniteSet) else Const(0), within)
    if isinstance(domain, FiniteSet) and not (domain.is_contiguous and domain.kind is Kind.INT and domain):
        is_absent = build.both(Fails(Locate(element, domain)), build.apply("==", element, element))
        return build.apply("not", is_absent)
    if isinstance(domain, FiniteSet):
        low = Const(domain.members[0])
        high = Const(domain.members[-1])
    else:
        low, high = ends or (Const(domain.low), Const(domain.high))
    is_whole = TRUE
    if domain.kind is Kind.INT and element.type.kind is Kind.REAL:
        is_whole = build.apply("==", build.apply("floor", element), build.apply("ceil", element))
    return build.both(build.apply("<=", low, element), build.apply("<=", element, high), is_whole)


def checked(scope: Scope, value: Node, test: Node, syntax: Syntax, message: str, *shown: Node) -> Node:
    return Check(value, test, *shown, message=message, place=scope.place(syntax))

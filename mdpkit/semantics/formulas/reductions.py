"""Loops over sets: reductions such as `sum`, and arrays that are written as [… for i in S]."""

from mdpkit.errors import suggestion
from mdpkit.ir.expressions import build
from mdpkit.ir.expressions.arrays import new_indices
from mdpkit.ir.expressions.graph import rebound
from mdpkit.ir.expressions.nodes import TRUE, Array, Const, Index, Node, Reduce
from mdpkit.ir.types import Kind
from mdpkit.semantics.formulas import inner_problems, sets
from mdpkit.semantics.formulas.elementwise import Elementwise, check_size
from mdpkit.semantics.formulas.scope import ArrayView, Scope, Value, as_value
from mdpkit.syntax import tree
from mdpkit.syntax.tree import Syntax

_OVER_CONDITIONS = ("any", "all", "count")
NAMES = ("sum", "prod", "mean", "min", "max", "argmin", "argmax", *_OVER_CONDITIONS)


def _opened(scope: Scope, loop: tree.Loop) -> tuple[Scope, tuple[Index, ...], Node]:
    inner, indices, keep = sets.open_loop(scope, loop)
    for index, axis in zip(indices, loop.axes, strict=True):
        if not any(getattr(part, "name", None) in scope.local for part in axis.over.walk()):
            scope.names.ranges.setdefault(id(index.domain), (index.domain, axis.over))
    return inner, indices, keep


def comprehension(scope: Scope, syntax: tree.Comprehension) -> Value:
    inner, indices, keep = _opened(scope, syntax.loop)
    if keep is not TRUE:
        fix = "write [if … then … else 0 for i in S]"
        raise scope.error(f"an array has an element for every member of a fixed set that is not empty; {fix}", syntax)
    each = Elementwise(inner, syntax)
    element = each.element(syntax.body)
    check_size(scope, element, syntax, *indices, *each.indices)
    return as_value(Array(element, *indices, *each.indices), syntax)


def reduction(scope: Scope, syntax: tree.Reduction) -> Value:
    """Of arrays, it is taken element by element."""
    if syntax.function not in (*NAMES, "root"):
        raise scope.error(f"`{syntax.function}` is not a reduction{suggestion(syntax.function, NAMES)}", syntax)
    if inner_problems.is_search(syntax):
        return inner_problems.search(scope, syntax)
    inner, indices, keep = _opened(scope, syntax.loop)
    each = Elementwise(inner, syntax)
    return each.result(_reduce(inner, syntax, each.element(syntax.body), syntax.body, indices, keep))


def of_array(scope: Scope, syntax: tree.Call, array: ArrayView) -> Node:
    indices = new_indices(array.axes)
    return _reduce(scope, syntax, array.at(*indices), syntax.arguments[0], tuple(indices), TRUE)


def _reduce(
    scope: Scope,
    syntax: tree.Call | tree.Reduction,
    body: Node,
    written: Syntax,
    indices: tuple[Index, ...],
    keep: Node,
) -> Node:
    name = syntax.function
    place = scope.place(syntax)
    if name in _OVER_CONDITIONS:
        scope.as_condition(body, written)
    else:
        (scope.as_number if name in ("sum", "prod", "mean") else scope.as_real)(body, written)
    check_size(scope, body, syntax, *keep.indices, *indices)
    if name.startswith("arg") and len(indices) > 1:
        raise scope.error(f"`{name}` runs over one index", syntax)
    if name not in ("any", "all"):
        body = build.as_kind(body, build.common_kind([body], Kind.REAL if name == "mean" else Kind.INT))
    if name != "mean":
        return Reduce("sum" if name == "count" else name, body, keep, *indices, place=place)
    count = Reduce("sum", *rebound([Const(1), keep], indices))
    count = sets.checked(scope, count, build.apply(">", count, 0), syntax, "the `mean` of nothing has no value")
    return build.apply("/", Reduce("sum", body, keep, *indices, place=place), count, place=place)

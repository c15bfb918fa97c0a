"""Calls: built-in functions, reductions, the model's own defs and the radio library."""

import math
from collections.abc import Container
from dataclasses import replace
from functools import cache, partial, reduce
from importlib.resources import files
from typing import Any

from mdpkit._support import limits
from mdpkit.errors import Missing, ModelError, Source, suggestion
from mdpkit.ir import build
from mdpkit.ir.graph import substitute
from mdpkit.ir.nodes import TRUE, Const, Element, Index, Named, Node, Reduce
from mdpkit.ir.operation import OPERATIONS
from mdpkit.ir.types import Kind
from mdpkit.semantics import sets
from mdpkit.semantics.scope import ArrayView, Names, Scope, Value
from mdpkit.syntax import tree
from mdpkit.syntax.parser import parse_model
from mdpkit.syntax.tree import Declaration, Syntax

_HIDDEN = ("neg", "not", "as_int", "as_real", "settle", "min", "max")
_ARITIES = {name: record.arity for name, record in OPERATIONS.items() if name.isidentifier() and name not in _HIDDEN}
_ARITIES["ln"] = 1
# What other tools and papers call things.
_ELSEWHERE = {"Q": "qfunc(x)", "pow": "x^y", "mod": "x % y", "int": "floor(x)", "range": "a range, as in 0..N - 1"}
_OVER_CONDITIONS = ("any", "all", "count")
_REDUCTIONS = ("sum", "prod", "mean", "min", "max", "argmin", "argmax", *_OVER_CONDITIONS)


@cache
def library() -> dict[str, Declaration]:
    text = files("mdpkit.grammar").joinpath("radio.mdp").read_text("utf-8")
    return {declaration.name: declaration for declaration in parse_model(Source("radio.mdp", text))}


def function_names() -> list[str]:
    return [*_ARITIES, *_REDUCTIONS, *(name for name in library() if not name.startswith("_"))]


def call(scope: Scope, syntax: tree.Call) -> Value:
    name = syntax.function
    arguments = syntax.arguments
    function = None if scope.library_call else scope.names.function(name)
    # Within its own body, a def that has a built-in's name means the built-in.
    if function and not (name in scope.calling and name in function_names()):
        return _inline(scope, syntax, function)
    if name in library() and (scope.library_call or not name.startswith("_")):
        return _inline(replace(scope, library_call=scope.place(syntax)), syntax, library()[name], caller=scope)
    apply = partial(build.apply, "log" if name == "ln" else name, place=scope.place(syntax))
    if name in _ARITIES:
        _check_arity(scope, syntax, _ARITIES[name])
        return apply(*[scope.number(argument) for argument in arguments])
    if name in _REDUCTIONS and len(arguments) == 1 and isinstance(array := scope.value(arguments[0]), ArrayView):
        indices = tuple(Index("i", axis) for axis in array.axes)
        element = Element(array.array, *array.given, *map(build.position_of, indices))
        inner = scope.binding(**{"": element})
        return _reduce(inner, syntax, tree.Name(arguments[0].place, ""), indices, TRUE)
    if name in ("min", "max") and len(arguments) > 1:
        return reduce(apply, [scope.number(argument) for argument in arguments])
    raise not_a_function(scope.names, syntax, scope.local)


def not_a_function(names: Names, syntax: tree.Call | tree.Reduction, local: Container[str]) -> ModelError:
    return Missing(_why_not_callable(names, syntax.function, local), syntax.place, syntax.function)


def _why_not_callable(names: Names, name: str, local: Container[str]) -> str:
    if name in _REDUCTIONS:
        return f"`{name}` runs over a set, as in {name}(x[i] for i in S)"
    if name == "load":
        return "`load` can only be the whole value of a param"
    if name in local or name in names.known():
        return f"`{name}` is not a function; an array's element is written {name}[…], and a product {name} * (…)"
    if name in names.distributions:
        return f"`{name}` is a distribution, so it must stand alone after `~`, as in `random x ~ {name}(…)`"
    callable_names = [*function_names(), *names.distributions, *filter(names.function, names.known())]
    hint = f"; write {_ELSEWHERE[name]}" if name in _ELSEWHERE else suggestion(name, callable_names)
    return f"`{name}` is not a function{hint}"


def _check_arity(scope: Scope, syntax: tree.Call, count: int) -> None:
    if len(syntax.arguments) != count:
        wanted = f"{count} argument{'' if count == 1 else 's'}"
        raise scope.error(f"`{syntax.function}` takes {wanted}, not {len(syntax.arguments)}", syntax)


def _inline(scope: Scope, syntax: tree.Call, function: Declaration, caller: Scope | None = None) -> Value:
    _check_arity(scope, syntax, len(function.words))
    arguments = tuple([(caller or scope).value(argument) for argument in syntax.arguments])
    scope.names.first_calls.setdefault(function, (scope, arguments))
    if function.name in scope.calling and not scope.library_call:
        raise scope.error(f"`{function.name}` calls itself, which a def may not do", syntax)
    key = (function, arguments, scope.in_report, scope.library_call)
    inlined = scope.names.inlined
    if key not in inlined:
        if len(inlined) > limits.INLINED_CALLS:
            raise scope.error(f"the defs expand to more than {limits.INLINED_CALLS:,} different calls", syntax)
        if len(scope.calling) > limits.CALL_DEPTH:
            raise scope.error(f"defs call one another more than {limits.CALL_DEPTH} deep", syntax)
        assert function.value
        local = dict(zip(function.words, arguments, strict=True))
        body = replace(scope, local=local, calling=(*scope.calling, function.name)).value(function.value)
        inlined[key] = _shown_as_call(body, function.name, "library" if scope.library_call else "def", arguments)
    return inlined[key]


def _shown_as_call(body: Value, name: str, role: str, arguments: tuple[Value, ...]) -> Value:
    shown: list[Any] = [part.array if isinstance(part, ArrayView) and not part.given else part for part in arguments]
    if not all(isinstance(part, Node) for part in (body, *shown)):
        return body
    assert isinstance(body, Node)
    # An argument that the body ignores must not count as read.
    is_read = (
        part.inputs <= body.inputs and part.draws <= body.draws and part.indices <= body.indices for part in shown
    )
    return Named(body, name, role, *shown) if all(is_read) else body


def reduction(scope: Scope, syntax: tree.Reduction) -> Node:
    if syntax.function not in _REDUCTIONS:
        raise scope.error(f"`{syntax.function}` is not a reduction{suggestion(syntax.function, _REDUCTIONS)}", syntax)
    inner, indices, keep = sets.open_loop(scope, syntax.loop)
    for index, axis in zip(indices, syntax.loop.axes, strict=True):
        if not any(getattr(part, "name", None) in scope.local for part in axis.over.walk()):
            scope.names.ranges.setdefault(id(index.domain), (index.domain, axis.over))
    return _reduce(inner, syntax, syntax.body, indices, keep)


def _reduce(
    scope: Scope, syntax: tree.Call | tree.Reduction, element: Syntax, indices: tuple[Index, ...], keep: Node
) -> Node:
    name = syntax.function
    place = scope.place(syntax)
    body = scope.condition(element) if name in _OVER_CONDITIONS else scope.number(element)
    if math.prod(len(index.domain) for index in body.indices | keep.indices | {*indices}) > limits.ARRAY_SIZE:
        raise scope.error(f"this runs over more than {limits.ARRAY_SIZE:,} elements", syntax)
    if len(body.indices | keep.indices | {*indices}) > limits.ARRAY_AXES:
        raise scope.error(f"this runs over more than {limits.ARRAY_AXES} indexes at once", syntax)
    if name.startswith("arg") and len(indices) > 1:
        raise scope.error(f"`{name}` runs over one index", syntax)
    if name not in ("any", "all"):
        body = build.as_kind(body, build.common_kind([body], Kind.REAL if name == "mean" else Kind.INT))
    if name != "mean":
        return Reduce("sum" if name == "count" else name, body, keep, *indices, place=place)
    again = {index: Index(index.name, index.domain) for index in indices}
    count = Reduce("sum", Const(1), *substitute([keep], again), *again.values())
    count = sets.checked(scope, count, build.apply(">", count, 0), syntax, "the `mean` of nothing has no value")
    return build.apply("/", Reduce("sum", body, keep, *indices, place=place), count, place=place)

"""Finds a root or an optimum of a function of one real, as a loop of nodes that every back end can run."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from mdpkit.errors import Place
from mdpkit.ir import build
from mdpkit.ir.build import Operand, apply, both, choose, either
from mdpkit.ir.graph import at_value, operands_first, transform
from mdpkit.ir.nodes import FALSE, TRUE, Apply, Carried, Check, Const, Fails, Index, Loop, Node, Reduce, Result, Round
from mdpkit.ir.types import positions

Function = Callable[[Node], Node]
SCAN = 128  # equal parts of the range
USUAL_ROUNDS = 100  # what a search counts as, toward the limit on rounds
_ROOT = "(root)"  # the names of the rounds of these loops
_ARGMAX = "(argmax)"
_ROOT_ROUNDS = 400
_GOLDEN_ROUNDS = 36
_NUDGE = 1e-5  # of the range, for the differences that give a slope and a curvature
_GOLDEN = (3 - math.sqrt(5)) / 2


def solved(node: Node) -> Node:
    """A `Solve`, written out."""
    body, low, high, _ = node.args
    is_range = both(build.is_finite(low), build.is_finite(high), apply("<=", low, high))
    message = "this range runs from {} to {}, but needs finite ends, the lower one first"
    low = Check(low, is_range, low, high, message=message, place=node.place)
    function = partial(at_value, apply("neg", body) if node.operation == "argmin" else body, node.variable)
    found = _root(function, low, high, node.place) if node.operation == "root" else _argmax(function, low, high)
    return apply("min", apply("max", found, low), high)


def _minus(a: Operand, b: Operand) -> Node:
    return apply("-", a, b)


def _between(a: Node, b: Node, share: Operand) -> Node:
    return apply("+", a, apply("*", share, _minus(b, a)))


def _is_negative(value: Node) -> Node:
    """With no allowance for rounding, which would stop a search early."""
    return Apply("<", value, Const(0.0))


def _root(function: Function, low: Node, high: Node, place: Place | None) -> Node:
    """Chandrupatla's method (Advances in Engineering Software 28(3), 1997): bisection, or inverse quadratic
    interpolation where that is safe. The root lies between a, the latest point, and b.
    """
    at_low = build.settled(function(low))
    at_high = build.settled(function(high))
    is_bracketed = apply("<=", apply("*", apply("sign", at_low), apply("sign", at_high)), 0)
    message = "this root is not bracketed: the formula is {} at {} and {} at {}; widen the range"
    first = Check(at_low, is_bracketed, at_low, low, at_high, high, message=message, place=place)
    this_round = Round(_ROOT)
    a, at_a, b, at_b, share = (Carried(this_round, name) for name in ("a", "f(a)", "b", "f(b)", "share"))
    size = apply("+", apply("max", apply("abs", a), apply("abs", b)), apply("*", 1e-45, _minus(high, low)))
    resolution = apply("*", 2.3e-16, size)
    width = apply("abs", _minus(b, a))
    is_narrow = apply("<=", width, apply("*", 2.0, resolution))
    is_settled = either(is_narrow, apply("==", at_a, 0.0), apply("==", at_b, 0.0))
    least = apply("/", resolution, width)
    x = choose(is_settled, a, _between(a, b, apply("min", apply("max", share, least), _minus(1.0, least))))
    at_x = choose(is_settled, at_a, function(x))
    is_beside_a = apply("==", _is_negative(at_x), _is_negative(at_a))
    kept = choose(is_beside_a, b, a), choose(is_beside_a, at_b, at_a)
    dropped = choose(is_beside_a, a, b), choose(is_beside_a, at_a, at_b)
    updates = {
        a: (low, x),
        at_a: (first, at_x),
        b: (high, kept[0]),
        at_b: (at_high, kept[1]),
        share: (Const(0.5), _next_share(x, at_x, *kept, *dropped)),
    }
    loop = Loop(updates, _ROOT_ROUNDS, is_settled)
    is_a_better = apply("<=", apply("abs", Result(loop, "f(a)")), apply("abs", Result(loop, "f(b)")))
    return choose(is_a_better, Result(loop, "a"), Result(loop, "b"))


def _next_share(a: Node, at_a: Node, b: Node, at_b: Node, c: Node, at_c: Node) -> Node:
    """How far from a toward b to look next."""

    def ratio(top: Node, end: Node, start: Node) -> Node:
        return apply("/", top, _minus(end, start))

    across = ratio(_minus(a, b), c, b)
    up = ratio(_minus(at_a, at_b), at_c, at_b)
    is_safe = both(
        apply("<", apply("^", up, 2), across), apply("<", apply("^", _minus(1.0, up), 2), _minus(1.0, across))
    )
    near = apply("*", ratio(at_a, at_b, at_a), ratio(at_c, at_b, at_c))
    far = apply("*", ratio(_minus(c, a), b, a), apply("*", ratio(at_a, at_c, at_a), ratio(at_b, at_c, at_b)))
    share = choose(is_safe, apply("+", near, far), 0.5)
    return choose(Fails(share), 0.5, share)


def _argmax(function: Function, low: Node, high: Node) -> Node:
    """The best point of a scan, and then a golden-section search between its neighbours."""

    def point(position: Node) -> Node:
        return choose(apply("==", position, SCAN), high, _between(low, high, apply("/", position, SCAN)))

    position = Index("", positions(SCAN + 1))
    best = Reduce("argmax", function(point(position)), TRUE, position)
    this_round = Round(_ARGMAX)
    left, right, x, at_x = (Carried(this_round, name) for name in ("left", "right", "x", "f(x)"))
    goes_right = _is_negative(_minus(_minus(x, left), _minus(right, x)))
    trial = _between(x, choose(goes_right, right, left), _GOLDEN)
    at_trial = function(trial)
    is_better = choose(build.is_finite(at_x), _is_negative(_minus(at_x, at_trial)), apply(">", at_trial, at_x))
    worse = choose(is_better, x, trial)
    moves_left_end = apply("==", is_better, goes_right)
    updates = {
        left: (point(apply("max", _minus(best, 1), 0)), choose(moves_left_end, worse, left)),
        right: (point(apply("min", apply("+", best, 1), SCAN)), choose(moves_left_end, right, worse)),
        x: (point(best), choose(is_better, trial, x)),
        at_x: (function(point(best)), choose(is_better, at_trial, at_x)),
    }
    return Result(Loop(updates, _GOLDEN_ROUNDS, FALSE), "x")


def is_search(node: Node) -> bool:
    return isinstance(node, Loop) and node.bound[0].name in (_ROOT, _ARGMAX)


def with_implicit_slopes(roots: Sequence[Node]) -> list[Node]:
    """The same values, for automatic differentiation. A search's rounds say nothing of how its result moves, and one
    Newton step from that result does (the implicit function theorem).
    """
    return transform(
        roots, lambda node: _sloped(node) if isinstance(node, Result) and is_search(node.args[0]) else node
    )


def _held(node: Node) -> Node:
    return Apply("raw_held", node) if node.inputs or node.draws or node.indices else node


def _sloped(result: Node) -> Node:
    loop = result.args[0]
    starts, nexts = ({variable.name: pair[side] for variable, pair in loop.updates.items()} for side in (0, 1))
    is_root = loop.bound[0].name == _ROOT
    if result.name not in ("a", "b", "x"):
        return result
    tried, at_tried = (nexts["a"], nexts["f(a)"].args[2]) if is_root else (nexts["x"].args[1], nexts["f(x)"].args[1])
    x = _held(result)
    low, high = (starts["a"], starts["b"]) if is_root else (starts["left"], starts["right"])
    scale = choose(apply("==", x, 0.0), _minus(high, low), apply("abs", x)) if is_root else _minus(high, low)
    nudge = _held(apply("*", _NUDGE if is_root else SCAN / 2 * _NUDGE, scale))

    def function(value: Node) -> Node:
        loops = [node for node in operands_first([at_tried], lambda node: node is tried) if tried is not node]
        fresh = {index: index.fresh() for node in loops if loop.bound[0] in node.indices for index in node.bound}
        return transform([at_tried], given={tried: value, **fresh})[0]

    below, at, above = map(function, (_minus(x, nudge), x, apply("+", x, nudge)))
    rise = apply("/", Apply("-", above, below), 2.0)
    bend = Apply("-", Apply("-", above, at), Apply("-", at, below))
    step = apply("*", nudge, apply("/", at, _held(rise)) if is_root else apply("/", rise, _held(bend)))
    is_inside = both(apply("<=", low, _minus(x, nudge)), apply("<=", apply("+", x, nudge), high))
    is_sound = both(apply("not", Fails(step)), apply("<", apply("abs", step), nudge), TRUE if is_root else is_inside)
    return choose(is_sound, Apply("-", x, Apply("-", step, _held(step))), x if is_root else result)

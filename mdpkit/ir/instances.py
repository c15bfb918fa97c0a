"""Joins instances of a model, which differ in their random params, into one whose episodes each draw an instance."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mdpkit.errors import Unsuited
from mdpkit.ir.expressions.arrays import array_of, element_at
from mdpkit.ir.expressions.graph import children_first, substitute
from mdpkit.ir.expressions.nodes import Const, Data, Input, Node, Sample
from mdpkit.ir.model import INSTANCE, Definition, Model, State, formulas_of, with_nodes
from mdpkit.ir.types import Kind, positions

Alike = tuple[Node, ...]  # the same node of each instance


def _aims(model: Model) -> tuple[object, ...]:
    return model.objective.discount, model.objective.horizon, *(each.bounds for each in model.constraints)


def _form(node: Node) -> tuple[object, ...]:
    return type(node), len(node.args), node.axes, getattr(node, "domain", None)


def _operands(nodes: Alike) -> list[Alike]:
    if len(set(map(_form, nodes))) > 1:
        raise Unsuited("`train_instances` needs random params that change no set, type or form of a formula")
    return list(zip(*(node.args for node in nodes), strict=True))


def _looked_up(nodes: Alike, instance: Input) -> Node:
    first = nodes[0]
    values = np.array([node.values if node.axes else node.value for node in nodes])
    if first.type.kind is Kind.COMPLEX or (values == values[0]).all():  # formulas read a complex param's two parts
        return first
    symbols = frozenset().union(*(node.type.symbols for node in nodes))
    table = Data(values, (positions(len(nodes)), *first.axes), symbols)
    return array_of(first.axes, lambda *at: element_at(table, instance, *at))


def joined_instances(models: Sequence[Model]) -> Model:
    """The number of the instance is one more state, which never changes and which no learner observes."""
    first = models[0]
    if len(set(map(_aims, models))) > 1:
        raise Unsuited("`train_instances` needs random params that change neither the objective nor a bound")
    instance = Input(INSTANCE, "state", positions(len(models)))
    roots = list(zip(*map(formulas_of, models), strict=True))
    joined: dict[Alike, Node] = {}
    for nodes in children_first(roots, _operands):
        if isinstance(nodes[0], Const | Data):
            joined[nodes] = _looked_up(nodes, instance)
        else:
            joined[nodes] = nodes[0].func(*(joined[operands] for operands in _operands(nodes)))
    rebuilt = iter(roots)
    model = with_nodes(first, lambda _: joined[next(rebuilt)])
    drawn = Sample("position", INSTANCE, (Const(len(models)),), ())
    starts = substitute([state.start for state in model.states], {instance: drawn})
    states = [replace(state, start=start) for state, start in zip(model.states, starts, strict=True)]
    states.append(State(instance, drawn, instance))
    definition = Definition(INSTANCE, "state", instance, first.objective.place, domain=instance.domain)
    return replace(model, states=tuple(states), definitions={**model.definitions, INSTANCE: definition})

"""Prints a graph as a torch function, so that it can be differentiated. The layout is that of the NumPy back end."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mdpkit.codegen import tensor_ops
from mdpkit.codegen.numpy_backend import Kernel, NumPyPrinter
from mdpkit.codegen.printer import Printed
from mdpkit.codegen.randomness import Stream
from mdpkit.codegen.tensor_ops import as_array, as_tensor
from mdpkit.ir import nodes
from mdpkit.ir.distributions import STANDARD
from mdpkit.ir.nodes import Node
from mdpkit.ir.operation import OPERATIONS
from mdpkit.ir.searches import with_implicit_slopes
from mdpkit.ir.types import Kind

Tensors = Mapping[str, Tensor]
# torch spells most of NumPy's and SciPy's functions as they do.
_SPELLINGS = {
    "np.power": "torch.pow",
    "np.rint": "torch.round",
    "np.searchsorted": "ops.searchsorted",
    ".astype(": ".to(",
    "np.": "torch.",
    "special.": "torch.special.",
}
_LINEAR = ("+", "-", "neg", "min", "max", "linear", "as_real", "raw_held")  # their slopes never depend on a value
_TAME = (*_LINEAR, "*", "abs", "sin", "cos", "tanh", "atan", "sum", "")  # finite, with finite slopes, on finite values


def _has(name: str) -> bool:
    owner, _, function = name.rpartition(".")
    return hasattr(torch.special if owner == "torch.special" else torch, function)


class _TorchPrinter(NumPyPrinter):
    def __init__(self, order: list[Node]) -> None:
        super().__init__(order)
        self._is_tame: dict[Node, bool] = {}

    def _tame(self, node: Node) -> bool:
        """Whether no step up to this node can give NaN or infinity, short of an overflow."""
        if node not in self._is_tame:
            is_own = getattr(node, "operation", "") in _TAME and not isinstance(node, nodes.Carried | nodes.Routine)
            is_real = node.type.kind is Kind.REAL
            self._is_tame[node] = not is_real or (is_own and all(map(self._tame, node.args)))
        return self._is_tame[node]

    def emit(self, node: Node) -> None:
        self._tame(node)  # in order, so that it never recurses far
        super().emit(node)

    def select(self, test: str, then: str, otherwise: str) -> str:
        return f"torch.where({test}, {then}, {otherwise})"

    def code_of(self, operation: str) -> str:
        if operation == "raw_held":
            return "{}.detach()"
        code = super().code_of(operation)
        for theirs, ours in _SPELLINGS.items():
            code = code.replace(theirs, ours)
        if all(map(_has, re.findall(r"torch[.\w]+", code))):
            return code
        return f"ops.by_record({operation!r}{', {}' * OPERATIONS[operation].arity})"

    def operands(self, node: Node, operands: Sequence[Node]) -> list[str]:
        values = super().operands(node, operands)
        is_scaled = node.operation in ("*", "/") and any(isinstance(operand, nodes.Const) for operand in operands[1:])
        if self._tame(node) or node.operation in _LINEAR or is_scaled:
            return values
        guarded = self.assign(f"ops.guarded({', '.join(values)})")
        return [f"{guarded}[{number}]" for number in range(len(values))]

    def _print_Reduce(self, node: nodes.Reduce) -> Printed:
        if node.operation in ("prod", "min", "max") and not self._tame(body := node.args[0]):
            value, flags = self.printed[body]
            self.printed[body] = Printed(self.assign(f"ops.guarded({value})[0]"), flags)
            reduced = super()._print_Reduce(node)
            self.printed[body] = Printed(value, flags)
            return reduced
        return super()._print_Reduce(node)


class TorchKernel(Kernel):
    """As `Kernel`, on tensors. Reals are in double precision."""

    def __init__(self, outputs: Sequence[Node], device: torch.device) -> None:
        self._device = device
        super().__init__(outputs)

    def _lowered(self, outputs: Sequence[Node]) -> list[Node]:
        return super()._lowered(with_implicit_slopes(outputs))

    def _printer(self, order: list[Node]) -> NumPyPrinter:
        return _TorchPrinter(order)

    def _namespace(self, constants: dict[str, Any]) -> dict[str, Any]:
        numbers = {
            name: as_tensor(value, self._device) for name, value in constants.items() if not isinstance(value, str)
        }
        return {"torch": torch, "ops": tensor_ops, **constants, **numbers}

    def tensors(self, inputs: Tensors, lanes: int, randomness: "TorchStream | None" = None) -> list[Tensor]:
        results = self._function(inputs, randomness)
        shapes = [(*(shape or ()), lanes) for shape in self._shapes]
        return [
            each if each.shape == shape else each.expand(shape) for each, shape in zip(results, shapes, strict=True)
        ]


class TorchStream:
    """Draws with NumPy. Most draws are a formula around one without parameters, and so pass a gradient on.

    For the others, `log_likelihood` has the gradient of the draws' log-probability in each lane: the score function.
    """

    def __init__(self, generator: np.random.Generator, lanes: int, device: torch.device) -> None:
        self.stream = Stream(generator, lanes)
        self.log_likelihood: Tensor | None = None
        self._lanes = lanes
        self._device = device

    def _add(self, terms: Tensor) -> None:
        total = terms.reshape(-1, self._lanes).sum(0)
        self.log_likelihood = total if self.log_likelihood is None else self.log_likelihood + total

    def sample(self, label: str, distribution: str, shape: tuple[int, ...], *parameters: Tensor) -> Tensor:
        values = list(map(as_array, parameters))
        with np.errstate(all="ignore"):
            drawn = self.stream.sample(label, distribution, shape, *values)
            moves = any(parameter.requires_grad for parameter in parameters)
            scores = STANDARD[distribution].score(drawn, *values) if moves else ()
        for score, parameter in zip(scores, parameters, strict=False):
            if parameter.requires_grad:
                slope = as_tensor(np.broadcast_to(score, drawn.shape), self._device).nan_to_num(0.0, 0.0, 0.0)
                self._add(slope * (parameter - parameter.detach()).nan_to_num(0.0))
        return as_tensor(drawn, self._device)

    def pick(self, label: str, shape: tuple[int, ...], weights: Tensor) -> Tensor:
        drawn = as_tensor(self.stream.pick(label, shape, as_array(weights)), self._device)
        if weights.requires_grad:
            (whole,) = tensor_ops.guarded(weights.expand(len(weights), *drawn.shape))
            self._add((whole.gather(0, drawn[None])[0] / whole.sum(0)).log().nan_to_num(0.0, 0.0, 0.0))
        return drawn

"""Prints a graph as a torch function, so that it can be differentiated. The layout is that of the NumPy back end."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import sympy
import torch
from sympy.printing.codeprinter import PrintMethodNotImplementedError
from sympy.printing.pytorch import TorchPrinter
from torch import Tensor

from mdpkit.codegen import tensor_ops
from mdpkit.codegen.numpy_backend import Kernel, NumPyPrinter
from mdpkit.codegen.printer import Printed
from mdpkit.codegen.randomness import Stream
from mdpkit.codegen.tensor_draws import TensorDraws, TensorGenerator
from mdpkit.codegen.tensor_ops import as_array, as_tensor
from mdpkit.ir.expressions import nodes
from mdpkit.ir.expressions.nodes import Node
from mdpkit.ir.records.distributions import STANDARD
from mdpkit.ir.records.operation import OPERATIONS
from mdpkit.ir.records.operation_code import TemplatePrinter
from mdpkit.ir.rewriting.searches import with_implicit_gradients
from mdpkit.ir.types import Kind

Tensors = Mapping[str, Tensor]
# sympy's printer does not know that torch has these.
_MORE_FUNCTIONS = {name: f"torch.{name}" for name in ("expm1", "log1p", "log2", "log10", "hypot", "erfc")} | {
    name: f"torch.special.{name}" for name in ("i0", "i1", "ndtri")
}
_FEW_ROUNDS = 64
_LINEAR = ("+", "-", "neg", "min", "max", "linear", "as_real", "raw_held")  # with constant gradients
_TAME = (*_LINEAR, "*", "abs", "sin", "cos", "tanh", "atan", "sum", "")  # finite, as are their gradients


class TorchCode(TemplatePrinter, TorchPrinter):
    back_end = "torch"

    def _print_Function(self, formula: sympy.Function) -> str:
        if formula.func in self.mapping:
            return super()._print_Function(formula)
        if formula.func.__name__ in _MORE_FUNCTIONS:
            return self.call(_MORE_FUNCTIONS[formula.func.__name__], formula)
        raise PrintMethodNotImplementedError(f"torch lacks {formula.func}")

    _print_AppliedUndef = _print_Function
    _print_gamma = _print_Function  # sympy names a function that does not exist


class _TorchPrinter(NumPyPrinter):
    operation_printer = TorchCode

    def __init__(self, order: list[Node]) -> None:
        super().__init__(order)
        self._is_tame: dict[Node, bool] = {}

    def _tame(self, node: Node) -> bool:
        """Whether no step up to this node can give NaN or infinity, short of an overflow."""
        if node not in self._is_tame:
            is_own = node.operation in _TAME and not isinstance(node, nodes.Carried | nodes.Routine)
            is_real = node.type.kind is Kind.REAL
            self._is_tame[node] = not is_real or (is_own and all(map(self._tame, node.args)))
        return self._is_tame[node]

    def emit(self, node: Node) -> None:
        self._tame(node)  # in order, so that it never recurses far
        super().emit(node)

    def select(self, test: str, then: str, otherwise: str) -> str:
        return f"torch.where({test}, {then}, {otherwise})"

    def has_settled(self, node: nodes.Loop) -> str:
        """On a GPU a short loop takes all its rounds, since to ask would be to wait for the device."""
        may_ask = f"{self.read(node.is_settled).value}.is_cpu and " * (node.rounds <= _FEW_ROUNDS)
        return may_ask + super().has_settled(node)

    def code_of(self, operation: str) -> str:
        try:
            return super().code_of(operation)
        except PrintMethodNotImplementedError:
            return f"ops.through_numpy({operation!r}{', {}' * OPERATIONS[operation].arity})"

    def operands(self, node: Node, operands: Sequence[Node]) -> list[str]:
        values = super().operands(node, operands)
        is_scaled = node.operation in ("*", "/") and any(isinstance(operand, nodes.Const) for operand in operands[1:])
        if self._tame(node) or node.operation in _LINEAR or is_scaled:
            return values
        guarded = self.assign(f"ops.guarded({', '.join(values)})")
        return [f"{guarded}[{number}]" for number in range(len(values))]

    def _print_Reduce(self, node: nodes.Reduce) -> Printed:
        if node.operation in ("prod", "min", "max") and not self._tame(body := node.body):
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
        return super()._lowered(with_implicit_gradients(outputs))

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


@cache
def _score_function(distribution: str, at: int) -> Callable[..., Tensor]:
    """Of a value and the parameters: the derivative of the log-density in one parameter."""
    law: Any = STANDARD[distribution]
    x, *parameters = symbols = sympy.symbols(f":{1 + len(law.harmless)}")
    score = sympy.expand_log(sympy.log(law.density(x, *parameters)), force=True).diff(parameters[at])
    return TorchCode.function_of(sympy.expand_mul(score), len(symbols), torch=torch)


def _scores(distribution: str, wanted: list[int], *values: Tensor) -> list[Tensor]:
    if wanted and (override := STANDARD[distribution].score):
        scores = override(torch, *values)
        return [scores[at] for at in wanted]
    return [_score_function(distribution, at)(*values) for at in wanted]


class TorchStream:
    """Draws with NumPy, or on the device of a `TensorGenerator`.

    Most draws are a formula around one without parameters, and so pass a gradient on. For the others, `log_likelihood`
    has the gradient of the draws' log-probability in each lane: the score function.
    """

    def __init__(self, generator: Any, lanes: int, device: torch.device) -> None:
        self.stream = (TensorDraws if isinstance(generator, TensorGenerator) else Stream)(generator, lanes)
        self.outcome = self.stream.outcome
        self.log_likelihood: Tensor | None = None
        self._lanes = lanes
        self._device = device

    def _add(self, terms: Tensor) -> None:
        total = terms.reshape(-1, self._lanes).sum(0)
        self.log_likelihood = total if self.log_likelihood is None else self.log_likelihood + total

    def _drawn(self, draw: Callable[..., Any], *parameters: Tensor) -> Any:
        if isinstance(self.stream, TensorDraws):
            return draw(*(parameter.detach() for parameter in parameters))
        with np.errstate(all="ignore"):
            return as_tensor(draw(*map(as_array, parameters)), self._device)

    def sample(self, label: str, distribution: str, shape: tuple[int, ...], *parameters: Tensor) -> Tensor:
        drawn = self._drawn(partial(self.stream.sample, label, distribution, shape), *parameters)
        if moving := [at for at, parameter in enumerate(parameters) if parameter.requires_grad]:
            values = [each.detach().double() for each in (drawn, *parameters)]
            for at, score in zip(moving, _scores(distribution, moving, *values), strict=True):
                gradient = score.expand(drawn.shape).nan_to_num(0.0, 0.0, 0.0)
                self._add(gradient * (parameters[at] - parameters[at].detach()).nan_to_num(0.0))
        return drawn

    def pick(self, label: str, shape: tuple[int, ...], weights: Tensor) -> Tensor:
        drawn = self._drawn(partial(self.stream.pick, label, shape), weights)
        if weights.requires_grad:
            (whole,) = tensor_ops.guarded(weights.expand(len(weights), *drawn.shape))
            self._add((whole.gather(0, drawn[None])[0] / whole.sum(0)).log().nan_to_num(0.0, 0.0, 0.0))
        return drawn

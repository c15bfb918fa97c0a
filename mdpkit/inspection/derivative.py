"""Differentiates by any name of a model: also by a `let`, and by a param through those worked out from it."""

from mdpkit.errors import UsageError, suggestion
from mdpkit.inspection.written import Written, name_of
from mdpkit.ir.derivative import ZERO, Derivative
from mdpkit.ir.nodes import Named, Node
from mdpkit.ir.types import Kind


class DerivativeByName(Derivative):
    def __init__(self, written: Written, variable: str) -> None:
        self._written = written
        self.name = variable.partition("[")[0].strip()
        declaration = written.declaration(self.name.removesuffix("'"))
        if not declaration or declaration.keyword in ("set", "def"):
            hint = suggestion(self.name, written.names.declared)
            raise UsageError(f"the model has no number `{self.name}` to differentiate by{hint}")
        super().__init__(written.node(declaration) if variable == declaration.name else written.find(variable))
        if self.variable.axes:
            raise UsageError(f"`{self.name}` is an array; differentiate by one element, as in {self.name}[…]")
        if self.variable.type.kind in (Kind.BOOL, Kind.SYMBOL):
            raise UsageError(f"`{variable}` is not a number, so nothing has a derivative in it")
        if not all(position.is_constant for position in self._at):
            raise UsageError(f"the index in `{variable}` must be a constant")

    def _is_read_by(self, node: Node) -> bool:
        return self.name in self._written.reads(node)

    def _is_variable(self, node: Node) -> bool:
        return name_of(node) == self.name and getattr(node, "role", "") not in ("def", "library", "payoff")

    def _of(self, node: Node) -> Node:
        if isinstance(node, Named) and not self._is_variable(node):
            if self._written.is_drawn(node):
                return ZERO
            if node.role == "param":
                formula = self._written.param_formula(node.name)
                return ZERO if formula is None else self(formula)
        return super()._of(node)

"""What `inspect` finds, for a person, for LaTeX or as JSON."""

import sys
from pathlib import Path
from typing import Any

from rich.cells import cell_len
from rich.table import Table
from rich.text import Text as Styled
from rich.tree import Tree

from mdpkit._support.formatting import number, strict, with_error
from mdpkit.cli import layout
from mdpkit.cli.common import console, print_json
from mdpkit.cli.flags import with_flags
from mdpkit.inspection.curves import Curves
from mdpkit.inspection.latex import Latex
from mdpkit.inspection.numeric import Estimate
from mdpkit.inspection.outline import Branch, dependencies, sections
from mdpkit.inspection.query import Answer
from mdpkit.inspection.step import Step, Successors
from mdpkit.inspection.text import Text, fitted, printable
from mdpkit.inspection.written import Written
from mdpkit.ir.symbolic.notation import Shown, Statement
from mdpkit.ir.types import Kind

_SHOWN_ROWS = 30
_SHOWN_CHANCE = 1e-6
_SHOWN_POINTS = 11


def _estimated(estimate: Estimate) -> str:
    if not estimate.error:
        return number(estimate.values[0], 10)
    return f"{with_error(estimate.values[0], estimate.error)}  (by {estimate.method})"


class Display:
    def __init__(self, written: Written, as_json: bool, as_latex: bool) -> None:
        self._written = written
        self._as_json = as_json
        self._as_latex = as_latex
        self._names = list(written.names.declared)
        self._out = console()
        self._text = Text(self._names)
        self._latex = Latex(self._names)

    def _entry(self, statement: Statement) -> dict[str, Any]:
        return {"text": self._text.statement(statement), "latex": self._latex.statement(statement)}

    def _json(self, **keys: Any) -> None:
        print_json(strict({"model": self._written.model.name, "formulas": {}, **keys}))

    def _equations(self, statements: list[Statement]) -> None:
        for statement in statements:
            print(f"\\[ {self._latex.statement(statement)} \\]")

    def _lines(self, statement: Statement, width: int, remark: str = "", column: int | None = None) -> Styled:
        """The remark stands at the right if there is room, and otherwise below."""
        lines = fitted(statement, self._names, width, is_compact=column is None).split("\n")
        remark = printable(remark)
        gap = max(column or 0, *map(cell_len, lines)) + 3
        shown = [Styled(line) for line in lines]
        if remark and gap + cell_len(remark) <= width:
            shown[0].append(" " * (gap - cell_len(lines[0])) + remark, "dim")
        elif remark:
            shown.append(Styled(f"    {remark}", "dim"))
        return Styled("\n").join(shown)

    def _block(self, statements: list[Statement]) -> None:
        width = self._out.width - 2
        lengths = [cell_len(self._text.statement(statement)) for statement in statements]
        column = max((length for length in lengths if length <= 44), default=0)
        was_tall = False
        for at, statement in enumerate(statements):
            lines = self._lines(statement, width, statement.description, column)
            is_tall = lines.plain.count("\n") > 1
            if at and (is_tall or was_tall):
                self._out.print()
            self._out.print(Styled("\n").join(Styled("  ") + line for line in lines.split(allow_blank=True)))
            was_tall = is_tall

    def overview(self) -> None:
        found = sections(self._written)
        if self._as_json:
            formulas: dict[str, Any] = {}
            for section in found:
                for statement in section.statements:
                    formulas[_key(section.title, statement, formulas)] = self._entry(statement)
            self._json(formulas=formulas)
        elif self._as_latex:
            self._equations([statement for section in found for statement in section.statements])
        else:
            model = self._written.model
            layout.heading(self._out, printable(model.name), printable(model.description))
            for section in found:
                self._out.print(f"\n{section.title}", style="bold")
                self._block(section.statements)

    def answers(self, written: Written, answers: list[Answer]) -> None:
        if self._as_json:
            self._json(formulas={answer.name: self._answer_json(written, answer) for answer in answers})
            return
        for at, answer in enumerate(answers):
            notes = list(map(with_flags, answer.notes))
            if answer.estimate and answer.estimate.error:
                notes.append(f"The number is by {answer.estimate.method}, ± {answer.estimate.error:.2g}.")
            if self._as_latex:
                self._equations(answer.statements)
                print(*(f"{note}\n" for note in notes), sep="", end="", file=sys.stderr)
                continue
            self._out.print("\n" * bool(at), end="")
            self._block(answer.statements)
            if notes:
                self._out.print("\n  ".join(["", *notes]), style="dim")
            if branches := dependencies(written, answer.statements):
                tree = Tree(Styled("where", "bold"), guide_style="dim")
                self._grow(tree, branches, self._out.width - 6)
                self._out.print()
                for line in self._out.render_lines(
                    tree, self._out.options.update_width(self._out.width - 2), pad=False
                ):
                    self._out.print(Styled.assemble("  ", *((part.text, part.style or "") for part in line)))

    def _grow(self, tree: Tree, branches: list[Branch], width: int) -> None:
        for branch in branches:
            if branch.statement:
                remark = ": ".join(
                    filter(None, [branch.keyword * (branch.keyword != "let"), branch.statement.description])
                )
                twig = tree.add(self._lines(branch.statement, width, remark))
                self._grow(twig, branch.children, width - 4)
                if branch.is_cut:
                    twig.add(Styled(f"… inspect {branch.name} for the rest", "dim"))
        if repeated := [self._text.name(branch.name) for branch in branches if not branch.statement]:
            tree.add(Styled(f"also {', '.join(repeated)}", "dim"))

    def _answer_json(self, written: Written, answer: Answer) -> dict[str, Any]:
        entries = [self._entry(statement) for statement in answer.statements]
        entry: dict[str, Any] = {
            "text": "\n".join(e["text"] for e in entries),
            "latex": r", \quad ".join(e["latex"] for e in entries),
        }
        entry |= {
            "reads": [branch.name for branch in dependencies(written, answer.statements)],
            "notes": list(map(with_flags, answer.notes)),
        }
        if estimate := answer.estimate:
            node = written.find(answer.name)
            is_symbol = node.type.kind is Kind.SYMBOL
            values: list[Any] = [written.names.symbol_names[int(v)] if is_symbol else v for v in estimate.values]
            values = [{"re": v.real, "im": v.imag} if isinstance(v, complex) else v for v in values]
            entry |= {"value": values if node.axes else values[0], "error": estimate.error, "method": estimate.method}
        return entry

    def curves(self, found: Curves, path: Path) -> None:
        axis = found.axis
        if self._as_json:
            lines = [{"label": label, "values": values} for label, values in found.lines.items()]
            plot = {"name": axis.name, "unit": axis.unit, "points": axis.places or axis.texts, "curves": lines}
            self._json(plot=plot | {"is_mean": found.is_mean}, figures=[str(path)], notes=found.notes)
            return
        height = f"E[{found.name}]" if found.is_mean else found.name
        height = f"∂{height}/∂{found.diff}" if found.diff else height
        shown = layout.table(axis.name, *(label or height for label in found.lines), right=tuple(range(13)))
        for at in range(0, len(axis.texts), -(-(len(axis.texts) - 1) // (_SHOWN_POINTS - 1)) or 1):
            shown.add_row(axis.texts[at], *(number(values[at]) for values in found.lines.values()))
        self._out.print(f"{height} against {axis.name}", style="bold")
        layout.section(self._out, shown)
        self._out.print("\n".join(["", *found.notes, f"Wrote {path}"]))

    def step(self, step: Step) -> None:
        if self._as_json:
            self._step_json(step)
            return
        self._out.print("Next state" + ", in independent parts" * (len(step.groups) > 1), style="bold")
        for group in step.groups:
            layout.section(self._out, self._outcomes(group))
        if step.continuous:
            shown = layout.table("continuous", "mean")
            for name, mean in step.continuous.items():
                shown.add_row(name.replace("'", "′"), _estimated(mean))
            layout.section(self._out, shown)
        model = self._written.model
        shown = layout.table("term", "", "expectation")
        keywords = [term.keyword for term in model.terms for _ in range(term.node.size)]
        for keyword, (name, mean) in zip(keywords, step.terms.items(), strict=False):
            shown.add_row(name, keyword, _estimated(mean))
        shown.add_row("payoff", "", _estimated(step.payoff), style="bold")
        layout.section(self._out, shown)

    def _outcomes(self, group: Successors) -> Table:
        names = [name.replace("'", "′") for name in group.names]
        rows = [[domain.show(value) for domain, value in zip(group.domains, row, strict=True)] for row in group.rows]
        if len(rows) == 1:
            shown = layout.table("certain", "value")
            for name, value in zip(names, rows[0], strict=True):
                shown.add_row(name, value)
            return shown
        count = min(_SHOWN_ROWS, sum(chance >= _SHOWN_CHANCE for chance in group.probabilities))
        count += len(rows) == count + 1
        shown = layout.table(*names, "probability" + ("" if group.method == "exact" else f" (by {group.method})"))
        for row, chance in zip(rows[:count], group.probabilities, strict=False):
            shown.add_row(*row, number(chance))
        if rest := group.probabilities[count:]:
            shown.add_row(f"{len(rest):,} more", *[""] * (len(names) - 1), number(sum(rest)))
        return shown

    def _step_json(self, step: Step) -> None:
        groups = [
            {
                "method": group.method,
                "outcomes": [
                    {"state": group.labelled(row), "probability": chance}
                    for row, chance in zip(group.rows, group.probabilities, strict=True)
                ],
            }
            for group in step.groups
        ]
        means, terms = ({name: mean.values[0] for name, mean in part.items()} for part in (step.continuous, step.terms))
        payoff = step.payoff
        self._json(
            next=groups, next_means=means, terms=terms, value=payoff.values[0], error=payoff.error, method=payoff.method
        )


def _key(title: str, statement: Statement, taken: dict[str, Any]) -> str:
    """The name alone for what defines a name, and a word before it for anything else."""
    left = statement.sides[0]
    is_start = isinstance(left, Shown) and left.kind == "start"
    prefix = "start" if is_start else "constraint" if title == "Constraints" else ""
    key = f"{'policy' + title[6:] if title.startswith('Policy ') else prefix} {statement.name}".strip()
    count = sum(other == key or other.startswith(f"{key} #") for other in taken) if key in taken else 0
    return f"{key} #{count + 1}" if count else key

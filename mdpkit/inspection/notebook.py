"""How a notebook shows a model and a result."""

from __future__ import annotations

import html
import string
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from mdpkit.evaluation.summary import summarise
from mdpkit.inspection.latex import Latex
from mdpkit.inspection.outline import sections
from mdpkit.inspection.written import Written
from mdpkit.texts import number, percent

if TYPE_CHECKING:
    from mdpkit.results import Result


def _plain(text: str) -> str:
    """Safe in Markdown and in HTML. Each sign that could open a formula stands alone, so that none has a partner."""
    signs = {sign: f"&#{ord(sign)};" for sign in string.punctuation if sign not in ",.-'=%"}
    signs |= {sign: f"<span>{signs[sign]}</span>" for sign in "$\\"}
    return "".join(signs.get(letter, letter) if letter.isprintable() else " " for letter in text)


def model_markdown(written: Written) -> str:
    latex, model = Latex(written.names.declared, for_browser=True), written.model
    lines = [f"**{_plain(model.name)}** {_plain(model.description)}"]
    for section in sections(written):
        lines += ["", f"| {_plain(section.title)} | |", "|:--|:--|"]
        lines += [
            f"| $\\displaystyle {latex.statement(s).strip()}$ | {_plain(s.description)} |" for s in section.statements
        ]
    return "\n".join(lines)


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    head = "".join(f'<th style="text-align: left">{html.escape(heading)}</th>' for heading in headings)
    body = ["".join(f'<td style="text-align: left">{_plain(cell)}</td>' for cell in row) for row in rows]
    return "<table>" + "".join(f"<tr>{row}</tr>" for row in (head, *body)) + "</table>" if body else ""


def result_html(result: Result) -> str:
    model = result.problem.model
    optimum = number(result.optimum) + ("" if result.optimum_kind in (None, "true") else f" ({result.optimum_kind})")
    facts = [
        ("objective", str(model.objective)),
        ("value", f"{number(result.value)} ± {result.error:.2g} ({result.method})"),
        ("optimum", optimum),
        ("gap", percent(result.gap)),
    ]
    per_step = result.terms_per_step
    terms = [(t.name, t.keyword, number(result.terms[t.name]), number(per_step[t.name])) for t in model.terms]
    terms += [(name, "report", number(value), "") for name, value in result.reports.items()]
    constraints = [(c.constraint, number(c.value), "holds" if c.holds else "broken") for c in result.constraints]
    rules = [(rule.when, rule.action) for rule in summarise(result.problem, result.policy, result.seed).rules]
    tables = [
        _table(("", ""), facts),
        _table(("term", "", model.objective.criterion, "per step"), terms),
        _table(("constraint", "value", ""), constraints),
        _table(("when", "the policy takes"), rules),
    ]
    return f"<div><b>{_plain(model.name)}</b>, {_plain(result.algo)}{''.join(tables)}</div>"

"""A model as the "system model" section of a paper."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from mdpkit._support import units
from mdpkit.inspection.latex import Latex, escaped
from mdpkit.inspection.outline import sections
from mdpkit.inspection.statements import TOO_LONG, Statements
from mdpkit.inspection.written import Written
from mdpkit.ir.expressions.graph import names_read, unnamed
from mdpkit.ir.expressions.nodes import Const
from mdpkit.ir.symbolic.notation import Statement, number
from mdpkit.ir.types import Kind
from mdpkit.semantics.text.overrides import param_named
from mdpkit.syntax.tree import Declaration

_PREAMBLE = r"""\documentclass{article}
\usepackage[margin=25mm]{geometry}
\usepackage{amsmath, amssymb, array, graphicx, longtable}
\begin{document}

% To use this section in a paper, copy from here to the last line, and load the packages above.
% \mdpfit shrinks a formula that is wider than the page.
\providecommand{\mdpfit}[2][0.9]{{\sbox0{$\displaystyle #2$}%
  \ifdim\wd0>#1\linewidth \resizebox{#1\linewidth}{!}{\usebox0}\else \usebox0\fi}}
"""
_DIGITS = 6  # of a param's value in a study's table
_TABLE_HEAD = r"""{\renewcommand{\arraystretch}{1.25}
\begin{longtable}{p{0.16\linewidth} p{0.3\linewidth} >{\raggedright\arraybackslash}p{0.44\linewidth}}
  \caption{Parameters} \\
  \hline Symbol & Value & Description \\ \hline \endhead"""
_OPENINGS = {
    "State": "The state consists of",
    "Start": "It starts from",
    "Actions": "In each step the agent chooses",
    "Requirements": "An action is allowed only if",
    "Random variables": "After the choice, these are drawn afresh:",
    "Transitions": "A prime marks a value in the next step.",
    "Terminal states": "An episode ends in a state where any of these holds:",
    "Observations": "A learner sees only",
    "Payoff": "The payoff of a step is its rewards less its costs.",
}
_LONGEST = 6000  # characters; TeX cannot measure a box that is much wider
_WIDE = 150
_WIDEST_CELL = 95
_LISTED_VALUES = 6
_HEADINGS = ("Symbol", "Value", "Unit", "Description")
_UNBROKEN_CELL = 45


def _math(latex: Latex, statement: Statement) -> str:
    text = latex.statement(statement)
    if len(text) > _LONGEST:
        text = latex.statement(
            replace(statement, sides=(*statement.sides[:-1][:1], TOO_LONG), signs=statement.signs[:1])
        )
    return text


def _equation(latex: Latex, statement: Statement) -> str:
    if statement.where:
        locals = [_equation(latex, local) for local in statement.where]
        return "\n".join([_equation(latex, replace(statement, where=())), "where", *locals])
    text = _math(latex, statement)
    description = escaped(statement.description)
    if len(statement.description) > 60:
        return f"{description}:\n" + _equation(latex, replace(statement, description=""))
    text += rf" \qquad \text{{({description})}}" if description else ""
    return "\\begin{equation}\n  " + (rf"\mdpfit{{{text}}}" if len(text) > _WIDE else text) + "\n\\end{equation}"


def _parameters(latex: Latex, statements: list[Statement]) -> list[str]:
    """A table, after an equation for each param whose formula is too long for it."""
    rows = []
    long = []
    for statement in statements:
        symbol = latex.formula(statement.sides[0])
        value = _math(latex, statement)[len(symbol) :].strip().removeprefix("= ")
        if len(value) > _WIDEST_CELL:
            long.append(_equation(latex, statement))
        else:
            rows.append(rf"  {_cell(symbol)} & {_cell(value)} & {escaped(statement.description)} \\")
    table = [_TABLE_HEAD, *rows, r"  \hline", r"\end{longtable}}"] if rows else []
    return [*([r"\paragraph{Derived parameters.} \mbox{}", *long, ""] if long else []), *table]


def _cell(value: str) -> str:
    return rf"\mdpfit[1]{{{value}}}" if len(value) > 24 else f"${value}$"


def _value_and_unit(
    written: Written, latex: Latex, param: Declaration, swept: Mapping[str, Sequence[str]]
) -> list[str]:
    node = written.node(param)
    constant = unnamed(node)
    unit = constant.unit or written.model.units.get(param.name, "")
    if texts := list(swept.get(param.name, ())):
        return [escaped(", ".join(texts if len(texts) <= _LISTED_VALUES else [*texts[:2], "…", texts[-1]])), ""]
    if node.is_drawn:
        return [f"$\\sim {latex.formula(Statements(written).of(param).sides[-1])}$", ""]
    if varied := [name for name in swept if param_named(name) in names_read(node)]:
        return [escaped(f"varies with {', '.join(varied)}"), ""]
    if isinstance(constant, Const) and (unit or constant.type.kind is Kind.REAL):
        size = units.from_si(constant.value, unit) if unit else constant.value
        return [f"${latex.formula(number(float(f'{size:.{_DIGITS}g}')))}$", escaped(unit.replace("u", "µ"))]
    return [f"${latex.formula(Statements(written).value_of(node, _DIGITS))}$", "" if constant.unit else unit]


def parameter_table(written: Written, swept: Mapping[str, Sequence[str]]) -> str:
    """A `tabular` of the params, which needs amsmath. `swept` has the values of those that a study runs over."""
    latex = Latex(written.names.declared)
    rows = []
    for param in written.all("param"):
        value, unit = _value_and_unit(written, latex, param, swept)
        value = value if len(value) <= _WIDEST_CELL else "see the model"
        rows.append([f"${latex.name(param.name)}$", value, unit, escaped(param.description)])
    if not rows:
        return ""
    is_wrapped = any(len(value) > _UNBROKEN_CELL for _, value, *_ in rows)
    for row in rows if is_wrapped else ():
        row[1] = row[1].replace(", ", r", \allowbreak ")
    layout = ("l", r"p{0.3\linewidth}" if is_wrapped else "r", "l", r"p{0.4\linewidth}")
    kept = [column for column in zip(_HEADINGS, layout, *rows, strict=True) if any(column[2:])]
    headings, alignments, *cells = zip(*kept, strict=True)
    lines = [" & ".join(row) + r" \\" for row in (headings, *cells)]
    body = [r"\hline", lines[0], r"\hline", *lines[1:], r"\hline"]
    return "\n".join([rf"\begin{{tabular}}{{{''.join(alignments)}}}", *body, r"\end{tabular}", ""])


def document(written: Written) -> str:
    latex = Latex(written.names.declared)
    model = written.model
    found = sections(written)
    title = rf"\emph{{{escaped(model.name)}}}" + (
        f": {escaped(model.description.rstrip('.'))}" if model.description else ""
    )
    parts = [_PREAMBLE, r"\section{System model}", f"The model {title}."]
    for section in sorted(found, key=lambda section: section.title == "Parameters"):
        if section.title == "Parameters":
            parts += ["", *_parameters(latex, section.statements)]
            continue
        opening = _OPENINGS.get(section.title, r"\mbox{}")
        parts += ["", rf"\paragraph{{{escaped(section.title)}.}} {opening}"]
        parts += [_equation(latex, statement) for statement in section.statements]
    return "\n".join([*parts, "", r"\end{document}", ""])

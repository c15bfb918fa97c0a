"""How a notebook shows a model."""

from mdpkit._support.markup import plain
from mdpkit.inspection.latex import Latex
from mdpkit.inspection.outline import sections
from mdpkit.inspection.written import Written


def model_markdown(written: Written) -> str:
    latex = Latex(written.names.declared, for_browser=True)
    model = written.model
    lines = [f"**{plain(model.name)}** {plain(model.description)}"]
    for section in sections(written):
        lines += ["", f"| {plain(section.title)} | |", "|:--|:--|"]
        lines += [
            f"| $\\displaystyle {latex.statement(s).strip()}$ | {plain(s.description)} |" for s in section.statements
        ]
    return "\n".join(lines)

"""Runs a study file: every experiment, then its figures and the verdict on each claim."""

import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from mdpkit._support.files import replacing
from mdpkit._support.formatting import strict
from mdpkit._support.markup import html_table
from mdpkit.errors import MdpkitError
from mdpkit.figures.tables import Table, write_csv
from mdpkit.saved import storage
from mdpkit.saved.runs import MODEL
from mdpkit.solvers.base import Progress, no_progress
from mdpkit.studies import plots
from mdpkit.studies.claims import Verdict, judge
from mdpkit.studies.keywords import built
from mdpkit.studies.outcome import StudyResult
from mdpkit.studies.plots import FigureRequest
from mdpkit.studies.runner import Workforce, run_studies
from mdpkit.studies.store import FIGURES, Store
from mdpkit.studies.study_file import StudyFile, study_path
from mdpkit.studies.summaries import write_tables

_CLAIMS = "claims.csv"
_STUDY_FILE = "study.toml"


@dataclass(frozen=True)
class Reproduction:
    name: str
    title: str
    is_quick: bool
    folder: Path
    experiments: dict[str, StudyResult]
    titles: dict[str, str]  # of the experiments
    claims: list[Verdict]
    figures: list[Path]  # each as PDF and PNG; its CSV file lies beside them
    undrawn: list[str]  # why some figures are missing

    def _repr_html_(self) -> str:
        rows = [(claim.claim, claim.paper, claim.measured, claim.verdict) for claim in self.claims]
        return html_table(("claim", "the paper", "measured", "verdict"), rows)

    def as_json(self) -> dict[str, Any]:
        return strict(
            {
                "paper": self.name,
                "title": self.title,
                "quick": self.is_quick,
                "claims": [asdict(verdict) for verdict in self.claims],
                "figures": list(map(str, self.figures)),
                "experiments": {name: study.as_json() for name, study in self.experiments.items()},
            }
        )


def reproduce(
    paper: str | os.PathLike[str],
    quick: bool = False,
    *,
    out: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    cluster: Any = None,
    progress: Progress = no_progress,
) -> Reproduction:
    """`paper` is a study file, or the name of a bundled one. `out` is results/NAME or results/NAME-quick by default.

    Claims and figures may be edited and the call made again: runs that the folder holds are not repeated.
    """
    workforce = Workforce(workers, cluster)
    file = StudyFile(study_path(paper))
    folder = Path("results", file.name + "-quick" * quick) if out is None else Path(out)
    designs = file.designs(quick)
    request = {"paper": file.name, "quick": quick}

    def is_own() -> bool:
        return all(design.bundle.is_at(folder / name / MODEL) for name, design in designs.items())

    held = storage.vacant_or_same(folder, "reproduction", request, (FIGURES, _CLAIMS, _STUDY_FILE, *designs), is_own)
    for name, design in designs.items():
        Store(folder / name).check(design.manifest, design.bundle)
    figures = [{"experiment": experiment, **asdict(figure)} for experiment, figure in file.figures.values()]
    if not held:
        storage.claim(folder, "reproduction", {"request": request, "figures": figures})
    with workforce:
        found = run_studies([(design, folder / name) for name, design in designs.items()], workforce, progress)
    studies = dict(zip(designs, found, strict=True))
    progress("writing tables and figures", None)
    for name, study in studies.items():
        study.files += write_tables(study, folder / name)
    verdicts = []
    for number, claim in file.claims.items():
        with file.blaming(f"claim {number}"):
            verdicts.append(judge(claim, studies))
    paths, undrawn = _draw(list(file.figures.values()), studies, folder / FIGURES)
    result = Reproduction(file.name, file.title, quick, folder, studies, file.titles, verdicts, paths, undrawn)
    headings = ["claim", "paper", "criterion", "measured", "verdict"]
    write_csv(
        folder / _CLAIMS, Table(headings, [[getattr(verdict, name) for name in headings] for verdict in verdicts])
    )
    with replacing(folder / _STUDY_FILE) as copy:
        copy.write(file.text)
    content = {"request": request, "source": file.source, "figures": figures, "claims": result.as_json()["claims"]}
    storage.write_manifest(folder, "reproduction", content)
    return result


def _draw(
    figures: list[tuple[str, FigureRequest]], studies: dict[str, StudyResult], folder: Path
) -> tuple[list[Path], list[str]]:
    """One figure that cannot be drawn loses no others."""
    paths = list[Path]()
    undrawn = list[str]()
    for number, (experiment, figure) in enumerate(figures, 1):
        try:
            named = FigureRequest(**{**asdict(figure), "name": figure.name or f"{number}_{experiment}"})
            paths += [path for path in plots.draw(studies[experiment], named, folder).paths if path.suffix != ".csv"]
        except MdpkitError as error:
            undrawn.append(f"figure {number} was not drawn: {error.message}")
    return paths, undrawn


def redraw(folder: Path, out: Path) -> list[Path]:
    try:
        listed = storage.read_manifest(folder, "reproduction")["figures"]
        figures = [(table.pop("experiment"), built(FigureRequest, table, "a figure")) for table in listed]
    except (LookupError, TypeError, AttributeError):
        raise storage.Damaged(f"{folder / storage.MANIFESTS['reproduction']} is damaged") from None
    paths, undrawn = _draw(figures, {name: StudyResult.open(folder / name) for name in dict(figures)}, out)
    if undrawn:
        raise MdpkitError(undrawn[0], None, undrawn[1:])
    return paths

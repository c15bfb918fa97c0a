"""Runs a study file: every experiment, then its figures and the verdict on each claim."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from mdpkit._support.files import replacing
from mdpkit._support.formatting import strict
from mdpkit._support.markup import html_table, plain
from mdpkit._support.overwriting import note_written, spare_inputs
from mdpkit._support.progress import Progress, no_progress
from mdpkit._support.version import VERSION
from mdpkit.api import Location
from mdpkit.errors import MdpkitError
from mdpkit.figures.tables import Sheet, write_csv
from mdpkit.saved import storage
from mdpkit.saved.runs import MODEL
from mdpkit.saved.storage import FIGURES
from mdpkit.studies.papers.claims import Claim
from mdpkit.studies.papers.study_file import StudyFile, study_path
from mdpkit.studies.papers.variations import Variation, studies_under, variations_for
from mdpkit.studies.papers.verdicts import NOT_REPRODUCED, Verdict, judge
from mdpkit.studies.planning.design import Design
from mdpkit.studies.planning.keywords import built
from mdpkit.studies.results import plots
from mdpkit.studies.results.outcome import StudyResult
from mdpkit.studies.results.plots import FigureRequest
from mdpkit.studies.runner import Workforce, run_studies
from mdpkit.studies.storage.store import Store

_CLAIMS = "claims.csv"
_VARIATIONS = "variations.csv"
_STUDY_FILE = "study.toml"
_OUTPUTS = (FIGURES, _CLAIMS, _VARIATIONS, _STUDY_FILE)
K = TypeVar("K")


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
    variations: list[StudyResult]  # parts of the experiments, under other values of the assumed constants

    def _repr_html_(self) -> str:
        rows = [(claim.claim, claim.paper, claim.measured, claim.verdict, claim.caveat) for claim in self.claims]
        claims = html_table(("claim", "the paper", "measured", "verdict", "caveat"), rows)
        return claims + "".join(
            f"<p>{plain(name)}</p>{study._repr_html_()}" for name, study in self.experiments.items()
        )

    def as_json(self) -> dict[str, Any]:
        return strict(
            {
                "paper": self.name,
                "title": self.title,
                "quick": self.is_quick,
                "claims": [asdict(verdict) | {"caveat": verdict.caveat} for verdict in self.claims],
                "figures": list(map(str, self.figures)),
                "experiments": {name: study.as_json() for name, study in self.experiments.items()},
            }
        )


def reproduce(
    paper: Location,
    quick: bool = False,
    *,
    out: Location | None = None,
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
    with storage.locked(folder):
        manifest = _claimed(folder, file, designs, quick)
        with storage.keeping_edits(folder, "reproduction", _OUTPUTS):
            result = _reproduced(folder, file, designs, quick, workforce, progress)
            with replacing(folder / _STUDY_FILE) as copy:
                copy.write(file.text)
            note_written([folder / _STUDY_FILE], "table")
        storage.write_manifest(folder, "reproduction", manifest | {"claims": result.as_json()["claims"]})
    return result


def _claimed(folder: Path, file: StudyFile, designs: Mapping[str, Design], quick: bool) -> dict[str, Any]:
    """Gives the manifest. The verdicts and figures of another release are kept."""
    request = {"paper": file.name, "quick": quick}
    held = storage.vacant_or_same(
        folder,
        "reproduction",
        (*_OUTPUTS, *designs),
        lambda held: storage.differing_keys(held["request"], request),
        lambda: all(design.bundle.is_at(folder / name / MODEL) for name, design in designs.items()),
    )
    inputs = list(dict.fromkeys(path for design in designs.values() for path in design.inputs))
    spare_inputs([folder / name for name in _OUTPUTS], inputs)
    for name, design in designs.items():
        Store(folder / name).check(design.manifest, design.bundle, inputs)
    figures = [{"experiment": experiment, **asdict(figure)} for experiment, figure in file.figures.values()]
    manifest = {"request": request, "source": file.source, "figures": figures}
    if held is None or storage.release_of(held) != VERSION:
        if held:
            storage.keep_as_earlier(folder, "reproduction", _OUTPUTS)
        storage.write_manifest(folder, "reproduction", manifest)
    return manifest


def _reproduced(
    folder: Path, file: StudyFile, designs: Mapping[str, Design], quick: bool, workforce: Workforce, progress: Progress
) -> Reproduction:
    studies = _run(designs, {name: folder / name for name in designs}, workforce, progress)
    verdicts = {}
    for number, claim in file.claims.items():
        with file.blaming(f"claim {number}"):
            verdicts[number] = judge(claim, studies)
    varied: dict[tuple[str, Variation], StudyResult] = {}
    if not quick:
        _write_verdicts(list(verdicts.values()), folder)  # the variations may take long, and be interrupted
        refuted = {number: file.claims[number] for number in verdicts if verdicts[number].verdict == NOT_REPRODUCED}
        others = file.varied_designs(list(refuted.values()), studies)
        places = {(name, each): folder / f"{name}.assumed" / f"{each.name}_{each.number}" for name, each in others}
        workforce.lenders = [Store(folder / name) for name in designs]
        varied = _run(others, places, workforce, progress)
        for number, claim in refuted.items():
            verdicts[number] = replace(verdicts[number], variations=_judged_again(claim, file, varied))
    paths, undrawn = _draw(list(file.figures.values()), studies, folder / FIGURES, force=True)
    claims = list(verdicts.values())
    _write_verdicts(claims, folder)
    return Reproduction(
        file.name, file.title, quick, folder, studies, file.titles, claims, paths, undrawn, list(varied.values())
    )


def _run(
    designs: Mapping[K, Design], places: Mapping[K, Path], workforce: Workforce, progress: Progress
) -> dict[K, StudyResult]:
    with workforce:
        found = run_studies([(design, places[key]) for key, design in designs.items()], workforce, progress)
    return dict(zip(designs, found, strict=True))


def _judged_again(
    claim: Claim, file: StudyFile, varied: Mapping[tuple[str, Variation], StudyResult]
) -> list[dict[str, str]]:
    found = []
    for variation in variations_for(claim, file.assumed):
        verdict = judge(claim, studies_under(variation, varied))
        found.append({"setting": str(variation), "measured": verdict.measured, "verdict": verdict.verdict})
    return found


def _by_algo(names: Mapping[str, list[str]]) -> str:
    return "; ".join(f"{algo}: {', '.join(listed)}" for algo, listed in names.items())


def _write_verdicts(verdicts: list[Verdict], folder: Path) -> None:
    headings = ["claim", "paper", "criterion", "measured", "verdict", "caveat"]
    claims = [
        [*(getattr(each, name) for name in headings), _by_algo(each.uses), _by_algo(each.extensions)]
        for each in verdicts
    ]
    write_csv(folder / _CLAIMS, Sheet([*headings, "uses", "extensions"], claims))
    if rows := [[each.claim, *variation.values()] for each in verdicts for variation in each.variations]:
        write_csv(folder / _VARIATIONS, Sheet(["claim", "setting", "measured", "verdict"], rows))
    else:
        (folder / _VARIATIONS).unlink(missing_ok=True)
    note_written([folder / _CLAIMS, folder / _VARIATIONS], "table")


def _draw(
    figures: list[tuple[str, FigureRequest]], studies: dict[str, StudyResult], folder: Path, force: bool
) -> tuple[list[Path], list[str]]:
    """One figure that cannot be drawn loses no others."""
    paths = list[Path]()
    undrawn = list[str]()
    drawn_from = [studies[experiment] for experiment, _ in figures]
    for study in drawn_from:
        study.looks = list(dict.fromkeys(algo for other in drawn_from for algo in other.algos))
    for number, (experiment, figure) in enumerate(figures, 1):
        try:
            named = replace(figure, name=figure.name or f"{number}_{experiment}")
            drawn = plots.draw(studies[experiment], named, folder, force)
            paths += [path for path in drawn.paths if path.suffix != ".csv"]
        except MdpkitError as error:
            undrawn.append(f"figure {number} was not drawn: {error.message}")
    return paths, undrawn


def redraw(folder: Path, out: Path, force: bool) -> list[Path]:
    try:
        listed = storage.read_manifest(folder, "reproduction")["figures"]
        figures = [(table.pop("experiment"), built(FigureRequest, table, "a figure")) for table in listed]
    except (LookupError, TypeError, AttributeError):
        raise storage.Damaged(f"{folder / storage.MANIFESTS['reproduction']} is damaged") from None
    paths, undrawn = _draw(figures, {name: StudyResult.open(folder / name) for name in dict(figures)}, out, force)
    if undrawn:
        raise MdpkitError(undrawn[0], None, undrawn[1:])
    return paths

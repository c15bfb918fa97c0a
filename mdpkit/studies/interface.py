"""`compare`, `sweep` and `plot`, from Python."""

import os
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from mdpkit.api import Model, load
from mdpkit.errors import Unsuited, UsageError, keeping
from mdpkit.saved import storage
from mdpkit.saved.runs import SavedRun
from mdpkit.solvers.base import Progress, no_progress
from mdpkit.studies import plots
from mdpkit.studies.design import Contender, Design, Settings
from mdpkit.studies.keywords import built
from mdpkit.studies.outcome import StudyResult
from mdpkit.studies.plots import FigureRequest
from mdpkit.studies.reproduction import redraw
from mdpkit.studies.runner import run_studies
from mdpkit.studies.store import FIGURES
from mdpkit.studies.summaries import write_tables

Location = str | os.PathLike[str]


def sweep(
    model: Model | Location,
    over: Mapping[str, Any],
    algos: str | Sequence[str | Contender] = "exact",
    *,
    out: Location | None = None,
    workers: int | None = None,
    cluster: Any = None,
    progress: Progress = no_progress,
    **settings: Any,
) -> StudyResult:
    """Runs each algorithm at every combination of the values in `over`, which maps params and options to values.

    `settings` are the fields of `mdpkit.studies.design.Settings`, such as `seeds`, `instances` and `steps`.
    With `out`, the study is saved as it goes, with its tables and figures, and the same call finishes it.
    A run that fails raises nothing: see the result's `failures`.
    """
    design = Design(
        model if isinstance(model, Model) else load(model), algos, over, built(Settings, settings, "a study")
    )
    (study,) = run_studies([(design, None if out is None else Path(out))], workers, cluster, progress)
    if study.folder:
        progress("writing tables and figures", None)
        with keeping(study):
            study.files += write_tables(study, study.folder)
            if len(study.failures) < len(study.cells):
                with suppress(Unsuited):  # too many to draw them all; `plot` picks some
                    study.files += plots.draw(study, FigureRequest(), study.folder / FIGURES)
    return study


def compare(model: Model | Location, algos: str | Sequence[str | Contender], **settings: Any) -> StudyResult:
    """A `sweep` over nothing. When it is saved, it keeps learning curves and policies unless told not to."""
    is_saved = settings.get("out") is not None
    return sweep(model, {}, algos, **{"curves": is_saved, "policies": is_saved, **settings})


def plot(
    source: StudyResult | Location, kind: str | None = None, out: Location | None = None, **details: Any
) -> list[Path]:
    """Draws a study, or the folder of a run, a study or a reproduction. Gives the paths of the PDF, PNG and CSV files.

    `details` are the fields of `mdpkit.studies.plots.FigureRequest`.
    """
    request = built(FigureRequest, {"kind": kind, **details}, "a figure")
    opened: SavedRun | StudyResult
    if isinstance(source, StudyResult):
        opened = source
    else:
        held = storage.kind_of(folder := Path(source))
        if held is None:
            raise UsageError(f"there is no saved run or study in {folder}; `out=` saves one")
        if held == "reproduction":
            if request != FigureRequest():
                raise UsageError(f"{folder} holds several studies; name the folder of one of them")
            return redraw(folder, Path(out or folder / FIGURES))
        opened = SavedRun.open(folder) if held == "run" else StudyResult.open(folder)
        if isinstance(opened, StudyResult) and opened.failures:
            warnings.warn(f"{len(opened.failures):,} of {len(opened.cells):,} runs are missing or failed", stacklevel=2)
    if out is None and opened.folder is None:
        raise UsageError("this study was not saved, so `out` must name a folder for its figures")
    return plots.draw(opened, request, Path(out) if out else Path(opened.folder or "", FIGURES))

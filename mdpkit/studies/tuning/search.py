"""Searches for a solver's options with Optuna, and scores the best on seeds that the search never saw."""

from __future__ import annotations

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mdpkit._support.formatting import joined, strict
from mdpkit._support.markup import plain
from mdpkit._support.overwriting import spare_inputs
from mdpkit._support.progress import Progress, no_progress
from mdpkit.api import Location, Model, load
from mdpkit.errors import MdpkitError, UsageError, whole_number
from mdpkit.evaluation.footnotes import BREAKS
from mdpkit.figures.tables import Sheet, write_csv
from mdpkit.saved import storage
from mdpkit.saved.kept import RUNS
from mdpkit.solvers.base import Solver
from mdpkit.solvers.deep.learners import DeepSolver
from mdpkit.solvers.learning import TrainingOptions
from mdpkit.solvers.options import reconfigured
from mdpkit.studies.planning.design import Design
from mdpkit.studies.planning.keywords import built
from mdpkit.studies.planning.request import Contender, StudySettings
from mdpkit.studies.results.outcome import StudyResult
from mdpkit.studies.results.runs import Difference
from mdpkit.studies.runner import Workforce, run_studies
from mdpkit.studies.storage.store import FINAL, Store
from mdpkit.studies.tuning.search_space import search_space

if TYPE_CHECKING:
    import pandas as pd

_TRIALS = "trials.csv"
_RANDOM_TRIALS = 8  # before the sampler begins to use their scores


@dataclass(frozen=True)
class Trial:
    options: dict[str, str]
    value: float  # the mean over the search's seeds
    error: float
    trouble: str  # why it cannot win, if it cannot
    uses: list[str]
    extensions: list[str]


@dataclass(frozen=True)
class Tuning:
    best: dict[str, str]  # the winner's options, with any that keep its extensions like those of the defaults
    trials: list[Trial]
    final: StudyResult  # `tuned` and `defaults`, on fresh seeds
    folder: Path | None

    @property
    def gain(self) -> Difference:
        """The tuned value minus that of the defaults."""
        return self.final.differences[0]

    def table(self) -> Sheet:
        rows = [
            (n, *t.options.values(), t.value, t.error, t.trouble, ", ".join(t.uses), ", ".join(t.extensions))
            for n, t in enumerate(self.trials, 1)
        ]
        return Sheet(["trial", *self.trials[0].options, "value", "error", "trouble", "uses", "extensions"], rows)

    def to_pandas(self) -> pd.DataFrame:
        return self.table().to_pandas()

    def as_json(self) -> dict[str, Any]:
        trials = list(map(asdict, self.trials))
        return strict({"best": self.best, "gain": asdict(self.gain), "final": self.final.as_json(), "trials": trials})

    def _repr_html_(self) -> str:
        best = joined(*(f"{name} = {value}" for name, value in self.best.items()))
        return f"<p>The best of {len(self.trials)} trials: {plain(best)}</p>{self.final._repr_html_()}"


class _Search:
    """Its rounds have a fixed size and its sampler a seed, so the trials depend on no timing and can be replayed."""

    def __init__(
        self, model: Model, algo: str | Solver, over: Mapping[str, Any], settings: StudySettings, workforce: Workforce
    ) -> None:
        self.workforce = workforce
        self.store: Store | None = None
        self._model = model
        self._algo = algo
        self._settings = settings
        self.name = Contender(algo).name
        self.defaults = Design(model, [Contender(algo, "defaults")], {}, settings)
        self._solver = self.defaults.solver_of("defaults")
        self.space = search_space(self._solver, over)
        # Left on auto, most extensions would go off as soon as a trial gave a learning rate.
        is_extended = isinstance(self._solver, TrainingOptions) and self._solver.is_extended
        self._pinned = {"extensions": "true"} if is_extended and "extensions" not in self.space else {}
        if isinstance(self._solver, DeepSolver) and "network" not in self.space:  # and a graph network would go too
            self._pinned |= {"network": "graph"} if self._solver.network_for(model.problem) == "graph" else {}
        for name, values in self.space.items():
            Design(model, [algo], {f"opt.{name}": values.ends}, settings, self.defaults)  # refuses a wrong value
        self.trials = list[Trial]()
        self._study = _optuna_study(settings.seed)

    def run_round(self, size: int, progress: Progress) -> None:
        asked = [self._study.ask() for _ in range(size)]
        drawn = [{name: values.drawn(trial, name) for name, values in self.space.items()} for trial in asked]
        contenders = [
            Contender(self._algo, str(number), options | self._pinned) for number, options in enumerate(drawn)
        ]
        found = self._run(contenders, self._settings, progress)
        for trial, options, row in zip(asked, drawn, found.rows, strict=True):
            failure = next((failure.message for failure in found.failures if failure.algo == row.algo), "")
            trouble = failure or BREAKS * row.breaks_constraint or "no value" * math.isnan(row.value)
            self.trials.append(Trial(options, row.value, row.error, trouble, row.uses, row.extensions))
            self._study.tell(trial, self._score(self.trials[-1]))

    def _run(self, contenders: list[Contender], settings: StudySettings, progress: Progress) -> StudyResult:
        design = Design(self._model, contenders, {}, settings, self.defaults)
        return StudyResult(design.manifest, self.workforce.results([(design, self.store)], progress), design.bundle)

    def finalists(self, progress: Progress) -> list[Contender]:
        """The winner and the defaults. An extension that only one of them can have is off in both.

        Kesten's rule is one, since it has nothing to adapt in a constant learning rate.
        """
        winner = self.winner()
        usual = list[str]()
        if isinstance(self._solver, TrainingOptions):  # only a run tells which extensions suit the model
            once = replace(self._settings, seeds=1)
            usual = self._run([Contender(self._algo)], once, progress).rows[0].extensions
        tuned = winner.options | self._pinned | self._turned_off(winner.extensions, usual)
        defaults = self._turned_off(usual, winner.extensions)
        return [Contender(self._algo, "tuned", tuned), Contender(self._algo, "defaults", defaults)]

    def _turned_off(self, extensions: list[str], wanted: list[str]) -> dict[str, str]:
        """The options that leave only the wanted ones on. What the user tunes is meant to differ."""
        options = {}
        for name in [] if "extensions" in self.space else extensions:
            for off in () if name in wanted or name in self.space else ("false", "0"):
                with suppress(UsageError):  # it takes the other one
                    reconfigured(self._solver, {name: off})
                    options[name] = off
        return options

    def _score(self, trial: Trial) -> float:
        return -math.inf if trial.trouble else self._model.problem.model.objective.sign * trial.value

    def winner(self) -> Trial:
        if (best := max(self.trials, key=self._score)).trouble:
            raise MdpkitError(f"no trial gave a usable policy; the first: {best.trouble.removeprefix('error: ')}")
        return best


def _optuna_study(seed: int) -> Any:
    try:
        import optuna
    except ImportError:
        raise MdpkitError('this needs Optuna; install it with `pip install "mdpkit[tune]"`') from None
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    sampler = optuna.samplers.TPESampler(seed=seed % 2**32, n_startup_trials=_RANDOM_TRIALS, constant_liar=True)
    return optuna.create_study(sampler=sampler, direction="maximize")


def _claimed(folder: Path, search: _Search, batch: int) -> Store:
    """A later call may ask for more trials or final seeds. If the same command now gives other runs, as under another
    release, the earlier trials are kept. Any other change would replace the list of trials.
    """
    defaults = search.defaults
    space = {name: asdict(values) for name, values in search.space.items()}
    asked = {key: defaults.request[key] for key in ("params", "instance", "seed", "seeds", "steps", "options")}
    command = {"model": defaults.model.name, "algo": search.name, **asked}
    request = storage.plain({"runs": list(defaults.tasks), "over": space, "batch": batch, **command})

    def differences(held: Mapping[str, Any]) -> list[str]:
        return [key for key in held["request"] if key != "runs" and held["request"][key] != request.get(key)]

    held = storage.vacant_or_same(folder, "tuning", (RUNS, FINAL, _TRIALS), differences)
    spare_inputs([folder / _TRIALS], defaults.inputs)
    Store(folder / FINAL).check(defaults.manifest, defaults.bundle, defaults.inputs)
    if held is None or held["request"] != request:
        if held:
            storage.keep_as_earlier(folder, "tuning", (_TRIALS, FINAL))
        storage.write_manifest(folder, "tuning", {"request": request})
    return Store(folder)


def tune(
    model: Model | Location,
    algo: str | Solver,
    over: Mapping[str, Any] | None = None,
    *,
    trials: int = 32,
    seeds: int = 2,
    final_seeds: int = 5,
    batch: int = 4,
    out: Location | None = None,
    workers: int | None = None,
    cluster: Any = None,
    progress: Progress = no_progress,
    **settings: Any,
) -> Tuning:
    """`over` maps options to ranges such as "0.01..1 log", or to lists. `settings` are those of `sweep`.

    `batch` trials run side by side. With `out`, the same call goes on where it stopped.
    """
    trials = whole_number("trials", trials, 1, is_required=True)
    final_seeds = whole_number("final_seeds", final_seeds, 1, is_required=True)
    batch = whole_number("batch", batch, 1, is_required=True)
    model = model if isinstance(model, Model) else load(model)
    given = built(StudySettings, {"seeds": seeds, **settings}, "a tuning")
    search = _Search(model, algo, over or {}, given, Workforce(workers, cluster))
    folder = None if out is None else Path(out)

    def report(activity: str, done: float | None) -> None:
        made = len(search.trials)
        share = (made + (done or 0) * min(batch, trials - made)) / trials
        progress(f"{activity}; {made} of {trials} trials", share)

    with search.workforce as workforce, storage.locked(folder):
        search.store = _claimed(folder, search, batch) if folder else None
        for made in range(0, trials, batch):
            search.run_round(min(batch, trials - made), report)
        finalists = search.finalists(progress)
        fresh = replace(given, seeds=final_seeds, seed=given.seed + given.seeds * given.instances)
        design = Design(model, finalists, {}, fresh, search.defaults)
        (final,) = run_studies([(design, folder and folder / FINAL)], workforce, progress, with_figures=True)
        tuning = Tuning(dict(finalists[0].options), search.trials, final, folder)
        if folder:
            write_csv(folder / _TRIALS, tuning.table())
    return tuning

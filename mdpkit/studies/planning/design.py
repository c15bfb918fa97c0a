"""Checks what a user asks of a study, and lays it out as tasks."""

from __future__ import annotations

import hashlib
import itertools
import math
import os
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from functools import cache, cached_property
from typing import Any

from mdpkit._support.files import named_files
from mdpkit._support.formatting import joined, split_list
from mdpkit._support.version import VERSION
from mdpkit.api import Model
from mdpkit.errors import UsageError, suggestion
from mdpkit.evaluation.baselines import policy_names
from mdpkit.evaluation.results import Result
from mdpkit.runtime.policies import CODE, Policy
from mdpkit.saved import kinds, storage
from mdpkit.saved.bundle import files_read, gather
from mdpkit.saved.fingerprints import fingerprint, is_built_in
from mdpkit.saved.kinds import Packed
from mdpkit.saved.runs import SavedRun
from mdpkit.semantics.text.overrides import as_text, in_declared_order, param_named, parse_overrides
from mdpkit.semantics.text.sources import read_model
from mdpkit.solvers import plugins, registry
from mdpkit.solvers.base import Solver, Stacking
from mdpkit.solvers.deep.dqn_settings import TransferOptions
from mdpkit.solvers.exact import ExactSolver
from mdpkit.solvers.planners import PlanningSolver, paired_steps
from mdpkit.solvers.whittle import Whittle
from mdpkit.studies.planning import objects
from mdpkit.studies.planning.meaning import ModelMeaning, digest, value_meaning
from mdpkit.studies.planning.request import Algos, Contender, StudySettings, as_contender
from mdpkit.studies.planning.tasks import Cell, Pairs, Payload, Role, Task
from mdpkit.studies.planning.transfer import check_transfers
from mdpkit.studies.planning.values import Axis, Value, axis_of, option_text, over_files

MOST_RUNS = 1_000_000
_LARGEST_STACK = 8


@dataclass(frozen=True)
class _Entrant:
    contender: Contender
    role: Role
    algo: str
    option_names: frozenset[str] = frozenset()
    can_stack: bool = False
    run_option: str = ""  # its option that may name a saved run
    is_own: bool = False  # a user's own code

    @property
    def is_solver(self) -> bool:
        return self.role in ("learner", "exact")


def _texts(values: Mapping[str, Any]) -> dict[str, str]:
    return {unicodedata.normalize("NFC", name): option_text(value) for name, value in values.items()}


def _for_each_training(entrant: _Entrant, lists: Mapping[str, Sequence[str]]) -> Iterator[_Entrant]:
    """Under `train` with several values of a param, a solver enters once with each."""
    contender = entrant.contender
    names = [name for name in lists if name not in contender.train and entrant.is_solver]
    for values in itertools.product(*(lists[name] for name in names)):
        train = dict(zip(names, values, strict=True))
        label = joined(contender.name, *(f"learnt on {name} = {value}" for name, value in train.items()))
        yield replace(entrant, contender=replace(contender, label=label, train={**contender.train, **train}))


class Design:
    def __init__(
        self, model: Model, algos: Algos, over: Mapping[str, Any], settings: StudySettings, like: Design | None = None
    ) -> None:
        """Objects keep the names that they have in `like`, though running them may since have changed their state."""
        self.model = model
        self.inputs = list(model.inputs)
        self._policies = dict[str, Packed]()
        self._saved_run = cache(self._open_run)
        self._objects: dict[str, objects.Parcel] = like._objects if like else {}
        self._code: dict[str, str] = like._code if like else {}  # the fingerprints of a user's named solvers
        self._sources = dict[str, str]()
        declarations = read_model(model.source).declarations
        self._declared = {entry.name: entry for entry in declarations if entry.name and entry.keyword != "next"}
        self._model_meaning = ModelMeaning(declarations)
        self._value_meaning = cache(value_meaning)
        self._solver = cache(self._find_solver)
        self._params = {name: entry.description for name, entry in self._declared.items() if entry.keyword == "param"}
        lists = {name: split_list(text) for name, text in settings.train.items() if isinstance(text, str)}
        lists = {name: values for name, values in lists.items() if values[1:]}
        train = {name: value for name, value in settings.train.items() if name not in lists}
        self.settings = replace(settings, train=in_declared_order(train, declarations))
        self.axes = tuple(self._axis(unicodedata.normalize("NFC", name), values) for name, values in over.items())
        self._params |= {
            axis.name: self._params[name] for axis in self.axes if (name := param_named(axis.name)) in self._params
        }
        listed = split_list(algos) if isinstance(algos, str) else algos if isinstance(algos, Iterable) else [algos]
        self._entrants = list[_Entrant]()
        for contender in map(as_contender, listed):
            params, train = (in_declared_order(part, declarations) for part in (contender.params, contender.train))
            self._entrants += _for_each_training(self._entrant(replace(contender, params=params, train=train)), lists)
        self.algos = [entrant.contender.name for entrant in self._entrants]
        self._check()
        given = [model.params, self.settings.train, *(e.contender.params for e in self._entrants)]
        given += [entrant.contender.train for entrant in self._entrants]
        swept = [value.text for axis in self.axes for value in axis.values]
        values = [*swept, *(value for params in given for value in params.values())]
        self.bundle = gather(model.source, values)
        self.inputs += files_read(model.source, values)
        solvers = {
            entrant.algo: plugins.sources_of(entrant.algo)
            for entrant in self._entrants
            if plugins.is_in_a_file(entrant.algo)
        }
        bundles = {self.bundle.fingerprint: self.bundle}
        self.payload = Payload(VERSION, bundles, self._policies, solvers, self._objects)
        self.tasks = dict[str, Task]()
        self.cells = list[Cell]()
        for number, point in enumerate(itertools.product(*(axis.values for axis in self.axes))):
            self._lay_out(number, dict(zip((axis.name for axis in self.axes), point, strict=True)))
        check_transfers(model, self.tasks.values(), lambda task: self._solver(task.algo, task.options)[1])

    def _axis(self, name: str, values: Any) -> Axis:
        if name not in self._params:
            return axis_of(name, values)
        if isinstance(values, list | tuple):
            values = [in_declared_order({name: value}, list(self._declared.values()))[name] for value in values]
        return over_files(axis_of(name, values), self._declared[name])

    def _find_solver(self, algo: str, options: Pairs) -> tuple[str, Solver]:
        return objects.find_solver(self.model.problem.model, algo, dict(options), self._objects)

    def solver_of(self, label: str) -> Solver:
        """With the options that the study gives it."""
        entrant = self._entrants[self.algos.index(label)]
        if not entrant.is_solver:
            raise UsageError(f"`{entrant.algo}` is a policy, and has no options; to vary a param of it, use `sweep`")
        return self._solver(entrant.algo, tuple(self._options_for(entrant, {}).items()))[1]

    def _sent(self, thing: Solver | Policy, label: str) -> str:
        parcel = next((sent for sent in self._objects.values() if sent.content is thing), None)
        parcel = parcel or objects.Parcel(thing, label)
        self._objects[parcel.name] = parcel
        return parcel.name

    def _sent_policy(self, packed: Packed) -> str:
        """Gives its fingerprint, under which it travels to the workers."""
        arrays = {name: hashlib.sha256(array.tobytes()).hexdigest() for name, array in packed.arrays.items()}
        key = digest(packed.description, arrays)
        self._policies[key] = packed
        return key

    def _open_run(self, folder: str) -> str:
        """Its policy's fingerprint."""
        return self._sent_policy(SavedRun.open(folder).packed_policy())

    def _given_policy(self, contender: Contender, given: Policy | Result) -> _Entrant:
        """One that a saved run could hold is carried to each point as that would be."""
        policy, problem = (given.policy, given.problem) if isinstance(given, Result) else (given, self.model.problem)
        if policy.saved_as == CODE:
            return _Entrant(contender, "object", self._sent(policy, contender.name), is_own=True)
        return _Entrant(contender, "saved", self._sent_policy(kinds.pack(policy, problem)))

    def _entrant(self, contender: Contender) -> _Entrant:
        if isinstance(contender.algo, Policy | Result):
            return self._given_policy(contender, contender.algo)
        name = contender.algo if isinstance(contender.algo, str) else self._sent(contender.algo, contender.name)
        model = self.model.problem.model
        policies = policy_names(self.model.problem)
        if name in policies and name not in model.presets:
            return _Entrant(contender, "policy", name)
        is_solver = name in model.presets or name in self._objects or registry.algorithm_named(name)
        if not is_solver and (os.path.dirname(name) or os.path.isdir(name)):
            return _Entrant(contender, "saved", self._saved_run(name))
        try:
            shown, solver = self._solver(name, ())
        except UsageError:
            if is_solver:
                raise
            hint = suggestion(name, [*registry.SOLVERS, *registry.ALIASES, *model.presets, *policies])
            known = (
                f"; `mdpkit algos` lists the algorithms, and the model adds {', '.join([*model.presets, *policies])}"
            )
            raise UsageError(f"there is no algorithm, preset or policy `{name}`{hint or known}") from None
        role: Role = "exact" if isinstance(solver, ExactSolver | Whittle | PlanningSolver) else "learner"
        names = frozenset(option.name for option in fields(solver))
        if (is_own := not is_built_in(solver)) and shown not in {*self._objects, *self._code}:
            self._code[shown] = fingerprint(type(solver))
        run_option = "source" if isinstance(solver, TransferOptions) else getattr(solver, "saved_run_option", "")
        return _Entrant(contender, role, shown, names, isinstance(solver, Stacking), run_option, is_own)

    def _check(self) -> None:
        if not self.algos:
            raise UsageError("name at least one algorithm or policy")
        if twice := [name for name in self.algos if self.algos.count(name) > 1]:
            are_objects = any(not isinstance(entrant.contender.algo, str) for entrant in self._entrants)
            raise UsageError(
                f"`{twice[0]}` is named twice", None, ["label each: `Contender(algo, label)`"] * are_objects
            )
        runs = math.prod(len(axis.values) for axis in self.axes) * len(self.algos)
        if (runs := runs * self.settings.seeds * self.settings.instances) > MOST_RUNS:
            raise UsageError(f"this study has {runs:,} runs, and the limit is {MOST_RUNS:,}")
        parse_overrides(self.settings.train, self._declared)
        for entrant in self._entrants:
            contender = entrant.contender
            parse_overrides({**contender.params, **contender.train}, self._declared)
            if entrant.is_solver:
                self._solver(entrant.algo, tuple(_texts(contender.options).items()))
            elif contender.options:
                raise UsageError(f"`{contender.name}` is a policy, and has no options")
        for name, value in _texts(self.settings.options).items():
            self._check_option(name, [value], "option")
        for axis in self.axes:
            self._check_axis(axis)

    def _check_axis(self, axis: Axis) -> None:
        if axis.name in _texts(self.model.params) or axis.name in self.settings.options:
            raise UsageError(f"`{axis.name}` is both set and swept")
        if axis.name in self._params:
            for value in axis.values:
                try:
                    parse_overrides({axis.name: value.text}, self._declared)
                except UsageError as slip:
                    forms = "values are a list or a range, as in `1,2,5` or `1..3 step 0.5`"
                    raise UsageError(f"cannot read `{axis.name}={value.text}`: {slip.message}", None, [forms]) from None
        elif axis.name != "steps":
            self._check_option(axis.name, [value.text for value in axis.values], "param or option")
        elif wrong := [v.text for v in axis.values if not v.is_number or float(v.plain) < 1 or float(v.plain) % 1]:
            raise UsageError(f"`steps` must be a whole number, at least 1, not {wrong[0]}")
        elif all(entrant.role != "learner" for entrant in self._entrants):
            raise UsageError("`steps` is a learner's budget, and there is no learner here")

    def _check_option(self, written: str, values: Sequence[str], what: str) -> None:
        takers = [(entrant, name) for entrant in self._entrants if (name := self._option_of(entrant, written))]
        if not takers:
            known = {name for entrant in self._entrants for name in entrant.option_names}
            hint = suggestion(written.rpartition(".")[2], [*known, *(self._params if "param" in what else ())])
            raise UsageError(f"there is no {what} `{written}` for {', '.join(self.algos)}{hint}")
        for (entrant, name), value in itertools.product(takers, values):
            self._solver(entrant.algo, ((name, value),))

    @staticmethod
    def _option_of(entrant: _Entrant, written: str) -> str | None:
        owner, _, name = written.rpartition(".")
        is_meant = owner in ("", "opt", entrant.contender.name) or entrant.algo in (
            owner,
            registry.algorithm_named(owner),
        )
        return name.replace("-", "_") if is_meant and name.replace("-", "_") in entrant.option_names else None

    def _lay_out(self, number: int, point: Mapping[str, Value]) -> None:
        settings = self.settings
        parts = [(entrant, self._shared_parts(entrant, point)) for entrant in self._entrants]
        for (entrant, shared), nth in itertools.product(parts, range(settings.instances)):
            instance = self.model.instance + nth
            # Each instance has seeds of its own, so that instances are independent samples.
            first = settings.seed + nth * settings.seeds
            for seeds in _groups(first, settings.seeds, _LARGEST_STACK if settings.stack and entrant.can_stack else 1):
                with_policy = settings.policies and seeds[0] == settings.seed
                task = Task(**shared, instance=instance, seeds=seeds, with_policy=with_policy)
                self.tasks[task.key] = task
                name = entrant.contender.name
                self.cells += [Cell(number, name, instance, seed, task.key, seed - seeds[0]) for seed in seeds]

    def _options_for(self, entrant: _Entrant, swept: Mapping[str, str]) -> dict[str, str]:
        """Later ones win: those for all, those for its algorithm, its own, and those that are swept."""
        general = sorted(_texts(self.settings.options).items(), key=lambda pair: "." in pair[0])
        written = [*general, *_texts(entrant.contender.options).items(), *swept.items()]
        return {name: text for given, text in written if (name := self._option_of(entrant, given))}

    @cached_property
    def _paired_steps(self) -> int | None:
        solvers = [self.solver_of(entrant.contender.name) for entrant in self._entrants if entrant.role == "exact"]
        return paired_steps(self.model.problem, solvers)

    def _shared_parts(self, entrant: _Entrant, point: Mapping[str, Value]) -> dict[str, Any]:
        contender = entrant.contender
        settings = self.settings
        learns = entrant.role == "learner"
        swept = {name: value.text for name, value in point.items() if name in self._params}
        params = _texts(self.model.params) | swept | _texts(contender.params)
        others = {name: value.text for name, value in point.items() if name not in swept}
        steps = int(point["steps"].plain) if others.pop("steps", None) else contender.steps or settings.steps
        options = self._options_for(entrant, others)
        if entrant.run_option:
            solver = self._solver(entrant.algo, tuple(options.items()))[1]
            if folder := getattr(solver, entrant.run_option, None):
                self._sources[folder] = self._saved_run(folder)
                options[entrant.run_option] = f"{folder}@{self._sources[folder]}"
        train = _texts({**settings.train, **contender.train}) if entrant.is_solver else {}
        if train and "lookahead" in entrant.option_names:  # it would see the payoffs that it is scored under
            options.setdefault("lookahead", "false")
        return {
            "model": self.bundle.fingerprint,
            "params": tuple(sorted(params.items())),
            "meaning": self._meaning(entrant, params, train, options),
            "role": entrant.role,
            "algo": entrant.algo,
            "options": tuple(sorted(options.items())),
            "steps": steps if learns else None,
            "train": tuple(sorted(train.items())),
            "eval_steps": settings.eval_steps or self._paired_steps,
            "with_curve": settings.curves and learns and not train,
            "is_own": entrant.is_own,
        }

    def _meaning(
        self, entrant: _Entrant, params: Mapping[str, str], train: Mapping[str, str], options: Mapping[str, str]
    ) -> str:
        solver = self._solver(entrant.algo, tuple(options.items()))[1] if entrant.is_solver else None
        settings = {option.name: getattr(solver, option.name) for option in fields(solver)} if solver else {}
        texts = [entrant.algo, *map(str, settings.values()), *params.values(), *train.values()]
        if solver and entrant.algo in self._objects:  # its name covers its own options, which may have no stable text
            settings = {name: settings[name] for name in sorted(options)}
        code = (self._code.get(entrant.algo), named_files(options.values())) if entrant.is_own else None
        # A user's code, and a saved policy by its name, may read any declaration.
        if entrant.role == "policy" or is_built_in(solver):
            model = self._model_meaning.for_run(texts)
        else:
            model = self._model_meaning.whole
        values = [sorted((name, self._value_meaning(text)) for name, text in part.items()) for part in (params, train)]
        return digest(self.payload.release, model, values, type(solver).__module__, code, settings)

    @property
    def request(self) -> dict[str, Any]:
        """All that the numbers depend on."""
        contenders = [
            {
                "algo": entrant.contender.algo if isinstance(entrant.contender.algo, str) else entrant.algo,
                "steps": entrant.contender.steps,
                **{part: _texts(getattr(entrant.contender, part)) for part in ("options", "params", "train")},
                "label": entrant.contender.name,
                "role": entrant.role,
                **({"sha256": entrant.algo} if entrant.role == "saved" else {}),
                **({"version": entrant.algo} if plugins.is_in_a_file(entrant.algo) else {}),
            }
            for entrant in self._entrants
        ]
        return storage.plain(
            {
                "release": self.payload.release,
                "model": self.bundle.as_json(),
                "params": {name: as_text(value) for name, value in self.model.params.items()},
                "instance": self.model.instance,
                "over": [asdict(axis) for axis in self.axes],
                "algos": contenders,
                **({"sources": self._sources} if self._sources else {}),
                **vars(self.settings),
                "options": _texts(self.settings.options),
                "train": _texts(self.settings.train),
            }
        )

    @cached_property
    def manifest(self) -> dict[str, Any]:
        model = self.model.problem.model
        # Under a `duration`, an average is for each unit of that, so it has another unit than its term.
        measured = () if model.is_timed else (*model.terms, *model.reports)
        units = {entry.name: model.units[entry.name] for entry in measured if entry.name in model.units}
        paid = {units.get(term.name, "") for term in model.terms if term.keyword != "metric"}
        units |= {"value": paid.pop()} if len(paid) == 1 else {}
        return {
            "request": self.request,
            "about": {
                "name": model.name,
                "description": model.description,
                "objective": str(model.objective),
                "params": self._params,
                "terms": {term.name: term.description for term in model.terms},
                "costs": [term.name for term in model.terms if term.keyword == "cost"],
                "units": units,
                "bound_units": {rule.term: rule.unit for rule in model.constraints},
            },
            "runs": [cell._asdict() for cell in self.cells],
        }


def _groups(first: int, count: int, size: int) -> Iterator[tuple[int, ...]]:
    return (tuple(range(start, min(start + size, first + count))) for start in range(first, first + count, size))

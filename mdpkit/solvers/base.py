"""The interface that every solver has."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, runtime_checkable

from mdpkit._support.progress import Progress, no_progress
from mdpkit.evaluation.problem import Problem
from mdpkit.runtime.policies import Policy
from mdpkit.runtime.uses import Use

if TYPE_CHECKING:
    from mdpkit.evaluation.results import Result
    from mdpkit.exact.optimum import Optimum


class Backups:
    """Keeps a learner's state on disk, so that a killed run can go on. This base keeps nothing.

    The state is the attributes that an object's class lists in `RESUMED`, and so on for the objects among those.
    """

    def restore(self, name: str, learner: Any, problem: Problem) -> bool:
        """Puts a newly made learner in the state that was last kept under this name, if there is one."""
        return False

    def keep(self, name: str, learner: Any, problem: Problem, is_last: bool = False) -> None:
        """Call it at each point from which the run could go on. It writes only now and then, or if this `is_last`."""

    def keep_unscored(self, result: "Callable[[], Result]") -> None:
        """The runner calls it with a finished policy, so that a kill during its scoring does not lose it."""


@dataclass(frozen=True)
class Run:
    """What a solver is given beside its options."""

    seed: int = 0
    steps: int | None = None  # a learner's budget of environment steps; None leaves it to the learner
    progress: Progress = no_progress
    backups: Backups = field(default_factory=Backups)


@dataclass(frozen=True)
class Checkpoint:
    steps: int
    policy: Policy  # greedy, at that time
    earned: float  # the mean payoff of a step since the last checkpoint, exploration included
    seconds: float = 0.0  # of learning so far


@dataclass(frozen=True)
class Solution:
    policy: Policy
    steps: int = 0
    states: int | None = None  # in the solver's table
    optimum: "Optimum | None" = None  # from an exact solver
    checkpoints: tuple[Checkpoint, ...] = ()
    is_interrupted: bool = False
    details: dict[str, Any] = field(default_factory=dict)  # for Python callers, such as `q`
    extras: dict[str, Any] = field(default_factory=dict)  # more keys for the result's JSON


def option(
    default: Any,
    help: str,
    least: float | None = None,
    most: float | None = None,
    above: float | None = None,
    unset: str | None = None,
) -> Any:
    """A solver's option. Its annotation and these limits decide which values it takes.

    `unset` says, for a study's methods.tex, what None comes to, unless the run records what it chose.
    """
    return field(default=default, metadata={"help": help, "least": least, "most": most, "above": above, "unset": unset})


def redefault(options: Any, name: str, default: Any) -> Any:
    """An option of a parent class, with another default."""
    return field(default=default, metadata=next(known for known in fields(options) if known.name == name).metadata)


@dataclass(frozen=True, kw_only=True)
class Solver(ABC):
    """The first line of a subclass's docstring describes it. A solver never prints, and seeds nothing global."""

    honours_constraints: ClassVar[bool] = False
    citation: ClassVar[str] = ""  # of a solver of your own, for a study's methods.tex
    uses: ClassVar[frozenset[Use]] = frozenset()  # in every run, beside what its policy itself says

    @abstractmethod
    def solve(self, problem: Problem, run: Run) -> Solution:
        """Raises `Unsuited` for a model that it cannot handle. After Ctrl-C it returns its policy so far."""


@runtime_checkable
class Stacking(Protocol):
    """A solver that trains several seeds at once, counting up from the run's."""

    def solve_stacked(self, problem: Problem, run: Run, seeds: int) -> list[Solution]: ...

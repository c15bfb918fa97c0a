"""What the final terms pay in episodes that start in a terminal state. No step is taken there, so no policy matters."""

from functools import lru_cache

import numpy as np

from mdpkit.codegen.numpy_backend import Kernel
from mdpkit.errors import Unsuited
from mdpkit.exact.integration.means import LatinHypercube, exact_mean, sample_mean
from mdpkit.exact.integration.unroll import elements_of
from mdpkit.ir.expressions import build
from mdpkit.ir.expressions.graph import substitute
from mdpkit.ir.expressions.nodes import Fails, Node
from mdpkit.ir.model import Model

_SAMPLES = 20_000


def _mean(node: Node) -> float:
    """NaN if it cannot be found. A sample serves only to show that it is 0."""
    if exact := exact_mean(node, most_integrals=2):
        return exact({}, 1)[0]
    sampled = sample_mean(node, _SAMPLES)
    mean, failed = Kernel([sampled, Fails(sampled)])({}, 1, LatinHypercube())
    return np.nan if failed[0] or (node.draws and mean[0]) else mean[0]


@lru_cache(maxsize=16)
def paid_at_start(model: Model) -> np.ndarray:
    """For each column."""
    paid = np.zeros(len(model.columns))
    for term in model.terms:
        if term.when_over is None or not model.terminals:
            continue
        for column, value in enumerate(elements_of(term.when_over), model.columns_of(term.name).start):
            paid[column] = _mean(substitute([build.choose(model.terminal, value, 0.0)], model.starts)[0])
            if np.isnan(paid[column]):
                message = (
                    f"an episode may start in a terminal state, and the mean of `{term.name}` there cannot be found"
                )
                raise Unsuited(message, term.place, ["draw the start among the states that are not terminal"])
    return paid

"""Small models with agents, and a way to train on one without scoring it."""

from mdpkit.solvers.base import Run
from mdpkit.solvers.registry import find_solver

# The best three channels, one for each user, carry 1 + 0.8 + 0.6.
CHANNELS = """
param N = 3
set User = 1..N
set Channel = 1..4
param rate[Channel] = [1, 0.8, 0.6, 0.3]
action c[User]: Channel
reward carried[i in User] = rate[c[i]] * all(c[j] != c[i] for j in User if j != i)
agent user[i in User] { picks c[i] earns carried[i] }
policy in_turn { c[i] = (i - 1) % 4 + 1 }
objective average
"""

# Nothing ties the agents together, so each can reach its share of the centralised optimum. Spending the last
# quantum pays well at once, and costs a long passive spell. The gate has fewer actions, and sees an `int`.
BATTERIES = """
param period = 2
param least = 0.0
param hole = -1.0
param idling = 0.0
set Node = 1..2
state b[Node]: 0..2 = 2
state tick: int = 0
action e[Node]: 0..2
action gate: {shut, open}
require all(least <= e[i] <= b[i] for i in Node)
random sun[i in Node] ~ Bernoulli(if b[i] > 0 then 0.7 else 0.1)
next b[i] = min(b[i] - e[i] + sun[i], 2)
next tick = (tick + 1) % period
reward sent[i in Node] = e[i] * (tick - hole) / (tick - hole)
reward timely = (gate == open) == (tick == 0)
policy idle { e[i] = idling, gate = shut }
agent node[i in Node] {
  sees b[i]
  picks e[i]
  earns sent[i]
  when b[i] > 0 else idle
}
agent keeper { sees tick picks gate earns timely }
objective discounted 0.9
"""


def trained(model, algo, steps, seed=0, **options):
    return find_solver(model.problem.model, algo, options)[1].solve(model.problem, Run(seed, steps))

"""The published source of each built-in algorithm, as docs/references.md has it."""

from mdpkit.solvers.base import Solver
from mdpkit.solvers.registry import SOLVERS

# Each entry names some algorithms, and then their source.
_SOURCES = """
exact lp: Puterman, "Markov Decision Processes: Discrete Stochastic Dynamic Programming", Wiley, 1994
vi: Bellman, "Dynamic Programming", Princeton University Press, 1957
pi: Howard, "Dynamic Programming and Markov Processes", MIT Press, 1960
mpi: Puterman and Shin, "Modified Policy Iteration Algorithms for Discounted Markov Decision Problems", Management
  Science, 1978
belief: Pineau, Gordon and Thrun, "Point-Based Value Iteration: An Anytime Algorithm for POMDPs", IJCAI, 2003
whittle: Whittle, "Restless Bandits: Activity Allocation in a Changing World", Journal of Applied Probability, 1988
mpc: García, Prett and Morari, "Model Predictive Control: Theory and Practice - A Survey", Automatica, 1989
offline: Ho and Zhang, "Optimal Energy Allocation for Wireless Communications with Energy Harvesting Constraints",
  IEEE Transactions on Signal Processing, 2012
qlearning: Watkins and Dayan, "Q-Learning", Machine Learning, 1992
double-q: van Hasselt, "Double Q-Learning", NeurIPS, 2010
sarsa: Rummery and Niranjan, "On-Line Q-Learning Using Connectionist Systems", technical report CUED/F-INFENG/TR 166,
  University of Cambridge, 1994
expected-sarsa expected-sarsa-dyna-ts: van Seijen, van Hasselt, Whiteson and Wiering, "A Theoretical and Empirical
  Analysis of Expected Sarsa", IEEE ADPRL, 2009
dyna-q dyna-sarsa expected-sarsa-dyna-ts: Sutton, "Integrated Architectures for Learning, Planning, and Reacting Based
  on Approximating Dynamic Programming", ICML, 1990
expected-sarsa-dyna-ts: Thompson, "On the Likelihood That One Unknown Probability Exceeds Another in View of the
  Evidence of Two Samples", Biometrika, 1933
haql: Bianchi, Ribeiro and Costa, "Heuristically Accelerated Q-Learning: A New Approach to Speed Up Reinforcement
  Learning", SBIA, 2004
dqn transfer-dqn: Mnih and others, "Human-Level Control through Deep Reinforcement Learning", Nature, 2015
ddqn: van Hasselt, Guez and Silver, "Deep Reinforcement Learning with Double Q-Learning", AAAI, 2016
drqn: Hausknecht and Stone, "Deep Recurrent Q-Learning for Partially Observable MDPs", AAAI Fall Symposium Series, 2015
ppo: Schulman, Wolski, Dhariwal, Radford and Klimov, "Proximal Policy Optimization Algorithms", arXiv:1707.06347, 2017
sac: Haarnoja and others, "Soft Actor-Critic Algorithms and Applications", arXiv:1812.05905, 2018
td3: Fujimoto, van Hoof and Meger, "Addressing Function Approximation Error in Actor-Critic Methods", ICML, 2018
ddpg: Lillicrap and others, "Continuous Control with Deep Reinforcement Learning", ICLR, 2016
mappo: Yu and others, "The Surprising Effectiveness of PPO in Cooperative Multi-Agent Games", NeurIPS, 2022
maddpg: Lowe and others, "Multi-Agent Actor-Critic for Mixed Cooperative-Competitive Environments", NeurIPS, 2017
pathwise: Xu and others, "Accelerated Policy Learning with Parallel Differentiable Simulation", ICLR, 2022
unfolded: Monga, Li and Eldar, "Algorithm Unrolling: Interpretable, Efficient Deep Learning for Signal and Image
  Processing", IEEE Signal Processing Magazine 38(2), 2021
vine: Schulman and others, "Trust Region Policy Optimization", ICML, 2015
"""


def sources_of(algorithm: str) -> list[str]:
    entries = (entry.partition(": ") for entry in _SOURCES.replace("\n  ", " ").splitlines())
    return [source for names, _, source in entries if algorithm in names.split()]


def citation_of(solver: type[Solver]) -> str:
    path = f"{solver.__module__}:{solver.__name__}".removeprefix("mdpkit.solvers.")
    return solver.citation or "; ".join(
        source for name in SOLVERS if SOLVERS[name] == path for source in sources_of(name)
    )

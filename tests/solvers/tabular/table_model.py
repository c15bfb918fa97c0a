"""One deterministic model whose moves, payoffs and masks are params, so that many tests share its compiled code."""

import numpy as np

import mdpkit

TEXT = """
    param n = 3
    set S = 0..n - 1
    param to[S, 0..3] = 0
    param pay[S, 0..3] = 0.0
    param allowed[S, 0..3] = true
    param last = -1
    state s: S = 0
    action a: 0..3
    require allowed[s, a]
    next s = to[s, a]
    reward = pay[s, a]
    objective %s
"""


def table_model(moves, objective="discounted 0.5", last=-1):
    """`moves[s]` lists (next state, payoff) for each action; None, or a short list, forbids."""
    padded = [[*own, None, None, None, None][:4] for own in moves]
    to, pay = (np.array([[(move or (0, 1e6))[part] for move in own] for own in padded]) for part in (0, 1))
    allowed = [[move is not None for move in own] for own in padded]
    text = TEXT % objective + ("" if objective == "average" else "terminal s == last")
    return mdpkit.loads(text, n=len(moves), to=to, pay=pay.astype(float), allowed=allowed, last=last)


def grid_model(picture, objective, fall=None):
    """S starts, G ends, # blocks, and a step onto ~ costs `fall` and returns to S. Every other step costs 1."""
    cells = sorted(
        ((r, c) for r, row in enumerate(picture) for c in range(len(row))), key=lambda at: picture[at[0]][at[1]] != "S"
    )

    def move(at, step):
        to = (at[0] + step[0], at[1] + step[1])
        mark = picture[to[0]][to[1]] if to in cells else "#"
        return (0, -fall) if mark == "~" else (cells.index(at if mark == "#" else to), -1)

    moves = [[move(at, step) for step in ((-1, 0), (1, 0), (0, -1), (0, 1))] for at in cells]
    return table_model(moves, objective, next(n for n, (r, c) in enumerate(cells) if picture[r][c] == "G"))

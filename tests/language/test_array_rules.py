"""What whole arrays and complex numbers mean in a model's text, and how their mistakes are told."""

import numpy as np
import pytest
from scipy import io
from small_models import errors_of, first_step, model_of, read, value_of

import mdpkit
from mdpkit.errors import ModelError, UsageError

SETS = """
set A = 1..2
set B = 0..1
set C = 1..3
param a[A] = [1, 2]
param b[B] = [3, 4]
param c[C] = [5, 7, 6]
param H[A, C] = [[1, 2j, 3], [4, 5, 6]]
"""


def test_arrays_align_by_member():
    declarations = "param x[{up, down}] = [1, 2]\nparam y[{down, up}] = [10, 20]"
    assert value_of("x + y", declarations) == [21, 12]
    assert value_of("x @ y", declarations) == 40
    assert value_of("det([x[i] * (i == j) for i in {up, down}, j in {down, up}])", declarations) == pytest.approx(2)


def test_rank_and_argsort_give_members():
    declarations = "param x[{low, mid, top}] = [9, 1, 5]"
    assert value_of("rank(x)[low] == top and argsort(x)[low] == mid and sort(x)[mid] == 5", declarations)


def test_whole_arrays_round_as_scalars_do():
    assert value_of("all(x + 0.2 - 0.3 <= 0) and all(floor((x + 0.2) / 0.1) == 3)", "param x[1..2] = 0.1")
    assert value_of("1 - (1 - x)^100", "param x[1..2] = 1e-20") == pytest.approx([1e-18] * 2, rel=1e-12, abs=0)


def test_new_words_are_not_reserved():
    names = "re im rank final duration prev j root iterate complex maximise gamma len norm inv"
    text = "\n".join(f"param {name} = 2" for name in names.split())
    assert value_of(" + ".join(names.split()) + " + im(3j) + gamma(gamma)", text) == 34
    model = model_of("action state: 0..1\naction next[1..1]: 0..1\naction maximise: bool\n"
                     "policy p { state = 1, next[i] = 0, maximise = true }")  # fmt: skip
    assert list(model.baselines["p"].choices) == ["state", "next", "maximise"]


def test_a_draw_of_complex_values_is_one_draw():
    step = first_step("random z[1..3] ~ {1 + 1j: 0.5, -1 - 1j: 0.5}\nmetric apart = re(z) - im(z)", lanes=50)
    assert not step["apart"].any()


def test_cn_is_circular_with_the_given_variance():
    text = "param m[1..2] = [1j, 2]\nrandom z[1..2] ~ CN(m, 3 dB)\nmetric x = re(z)\nmetric y = im(z)"
    step = first_step(text, lanes=100_000)
    parts = np.vstack([step["x"], step["y"]])
    np.testing.assert_allclose(parts.mean(axis=1), [0, 2, 1, 0], atol=0.02)
    np.testing.assert_allclose(np.cov(parts), np.eye(4) * 10**0.3 / 2, atol=0.02)


def test_a_complex_draw_is_integrated():
    result = mdpkit.loads("random h ~ CN(0, 2)\nreward = abs2(h) > 1\nobjective average").solve()
    assert result.method == "quadrature" and result.value == pytest.approx(np.exp(-0.5), abs=2 * result.error + 1e-9)


def test_matrix_functions_of_draws_and_of_array_states_solve_exactly():
    text = """
    state g[1..2]: 1..2 = 1
    next g[i] ~ Choice(1..2)
    action boost: 0..1
    random on[1..2] ~ Bernoulli(0.5)
    reward = logdet(eye(1..2) + diag(g * on + boost)) + root(x^2 - sum(g') for x in real[0, 9]) - boost
    objective average
    """
    outcomes = np.array(list(np.ndindex(2, 2)))
    best = [
        max(np.log(1 + (g + 1) * outcomes + boost).sum(axis=1).mean() - boost for boost in (0, 1)) for g in outcomes
    ]
    expected = np.mean(best) + np.sqrt(2 + outcomes.sum(axis=1)).mean()
    model = mdpkit.loads(text)
    assert model.solve().value == pytest.approx(expected, rel=1e-8)
    assert model.solve("qlearning", steps=20_000, checkpoints=0).gap < 0.02


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("let x = a + b", "`a` runs over 1..2, and `b` over 0..1"),
        ("let x = H + a", "over the same sets"),
        ("let x = H @ a", "`H` ends with 1..3, and `a` starts with 1..2"),
        ("let x[B] = 2 * a", "different sets: 1..2 and 0..1"),
        ("let x[i in C] = c * c[i]", "is an array for each element of `x`"),
        ("reward = H[1, 2]", "take its `abs2` or `re`"),
        ("let x = H[1, 2] > 0", "take its `abs2` or `re`"),
        ("let x = max(H[1])", "take its `abs2` or `re`"),
        ("let x = log(1j)", "take its `abs2` or `re`"),
        ("state s: real = 1j\nnext s = s", "take its `abs2` or `re`"),
        ("let x = 1j^0.5", "only whole powers"),
        ("let x = if a > 0 then 1 else 0", "take `all` or `any`"),
        ("require a > 0", "take `all` or `any`"),
        ("let x = a + [1, 2]", "whose sets are declared"),
        ("let x = [i for i in A if i > 1]", "for every member"),
        ("let x = inv(H)", "a square matrix"),
        ("let x = sort(re(H))", "needs a vector"),
        ("let x = trace([i for i in A, j in B])", "the same set"),
        ("param x = inv([1 for i in A, j in A])", "singular"),
        ("param x = logdet(-eye(A))", "positive definite"),
        ("param x = root(y^2 + 1 for y in real[0, 1])", "not bracketed: the formula is 1 at 0 and 2 at 1"),
        ("let x = root(y for y in A)", "runs over a real range"),
        ("let x = sum(y for y in real[0, 1])", "needs a finite set"),
        ("let x = iterate(y = 0, a + y, 3)", "must be alike"),
        ("let x = iterate(0, 1, 3)", "write iterate(x = START, NEXT, N)"),
        ("let x = p @ (p / p) + 1 s", "cannot be added"),
        ("param h = 1 mW\nlet x = abs2(h) + h", "cannot be added"),
        ("let x = 2 * j", "the imaginary unit is written 1j"),
        ("let x = iterate(y = 0, y + 1, 1e9)", "from 0 to 100,000"),
        ("let x = iterate(y = 0, iterate(z = y, z + 1, 1e4), 1e4)", "more than 10,000,000 rounds"),
        ("let x = inv(eye(1..2000))", "at most 1,000 rows"),
        ("let x = eye(1..999) @ eye(1..999)", "more than 50,000,000"),
    ],
)
def test_a_mistake_is_named_and_placed(line, words):
    error = errors_of(f"{SETS}param p[A] = 1 mW\n{line}")[0]
    assert words in str(error) and error.place.start > len(SETS)


def test_a_singular_matrix_names_its_step():
    text = "state k: 0..3 = 2\nnext k = max(k - 1, 0)\nreward = inv(k * eye(1..2))[1, 1]\nobjective average"
    for run in lambda model: model.solve(), lambda model: model.simulate(), lambda model: model.solve("qlearning"):
        with pytest.raises(ModelError, match=r"(?s)singular.*k = 0"):
            run(mdpkit.loads(text))


def test_one_element_of_a_param_can_be_set():
    model = model_of(SETS + "param d = 2 * c", {"c[2]": 0.5, "H[2, 1]": "1j"})
    assert read(model, "d") == [10, 1, 12] and read(model, "H")[2:5] == [3, 1j, 5]
    with pytest.raises(ModelError, match="is 4, outside"):
        model_of(SETS, {"c[4]": 1})
    with pytest.raises(UsageError, match="give the unit too"):
        model_of("param p[1..2] = [1 mW, 2 mW]", {"p[1]": 3})


def test_one_element_can_be_swept(cli, tmp_path):
    (path := tmp_path / "m.mdp").write_text("param p[1..2] = [1, 2]\ncost = sum(p)\nobjective minimise average")
    rows = cli("sweep", path, "--over", "p[2]=3,5", "--algo", "exact", "--out", tmp_path / "s", "--json").json["rows"]
    assert [row["value"] for row in rows] == pytest.approx([4, 6])


VALUES = np.array([[1 + 2j, -0.5j], [3, 1e-3 - 4j]])


@pytest.mark.parametrize(
    ("call", "save"),
    [
        ('"f.mat", "H"', lambda path: io.savemat(path / "f.mat", {"H": VALUES, "other": 1})),
        ('"f.npz", "H"', lambda path: np.savez_compressed(path / "f.npz", H=VALUES, other=1)),
        ('"f.npy"', lambda path: np.save(path / "f.npy", VALUES)),
        ('"f.csv"', lambda path: np.savetxt(path / "f.csv", VALUES, delimiter=",")),
        ('"f.txt"', lambda path: np.savetxt(path / "f.txt", VALUES)),
        ('"f.csv"', lambda path: (path / "f.csv").write_text("i,j\n1 + 2i,-0.5i\n3,1e-3-4i\n")),
    ],
)
def test_complex_files(tmp_path, call, save):
    save(tmp_path)
    model = model_of(f"param H[1..2, 1..2] = load({call})", name=tmp_path / "m.mdp")
    assert read(model, "H") == VALUES.ravel().tolist()


@pytest.mark.parametrize(
    "table",
    [
        "time,sun,wind\n06:00,0.5,x\n09:00,250,\n12:00,8,3\n",
        "\ufeffA trace, 2024\r\n\r\ntime;sun;wind\r\n1;0,5;2\r\n2;250;2\r\n3;8;2\r\n",
        "# sun\twind\n0.5\t1\n250\t1\n8\t1\n",
        '"sun"\n0.5\n250\n8\n',
    ],
)
def test_a_column_gives_a_trace_its_length(tmp_path, table):
    (tmp_path / "t.csv").write_text(table, "utf-8", newline="")
    model = model_of('param x[] = load("t.csv", column="sun")\nlet last = x[len(x) - 1]', name=tmp_path / "m.mdp")
    assert read(model, "x") == [0.5, 250, 8] and read(model, "last") == 8


def test_a_column_is_put_in_the_order_of_its_labels(tmp_path):
    (tmp_path / "t.csv").write_text("mode,power,rate\nbusy,2,9\nidle,1,0\n")
    assert read(model_of('param x[{idle, busy}] = load("t.csv", column="rate")', name=tmp_path / "m.mdp"), "x") == [
        0,
        9,
    ]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ('"t.csv", column="son"', "did you mean `sun`"),
        ('"t.csv", column="wind"', "row 3"),
        ('"t.csv"', "choose one with column="),
        ('"f.npz"', "it holds H, G"),
        ('"f.npz", "H"', "takes a vector"),
        ('"t.mat", "H"', "cannot read"),
    ],
)
def test_a_file_that_does_not_fit_says_why(tmp_path, call, words):
    for name in "t.csv", "t.mat":
        (tmp_path / name).write_text("sun,wind\n1,2\n3,\n")
    np.savez(tmp_path / "f.npz", H=VALUES, G=VALUES)
    assert words in str(errors_of(f"param x[] = load({call})", name=tmp_path / "m.mdp")[0])


def test_learners_and_gymnasium_see_a_complex_variable_as_two_reals():
    model = mdpkit.loads("""
        state h[1..2]: complex ~ CN(0, 1)
        next h = 1j * h
        action w: complex
        reward = re(conj(w) * h[1])
        policy matched { w = h[1] }
        objective discounted 0.5""")
    assert model.action("matched", {"h": [2 - 1j, 0]}) == {"w": 2 - 1j}
    environment = model.to_gymnasium()
    observation, _ = environment.reset(options={"state": {"h": [1 + 2j, 3]}})
    assert observation.tolist() == [1, 3, 2, 0]
    observation, reward, *_ = environment.step(np.array([1.0, 10.0]))
    assert observation.tolist() == [-2, 0, 1, 3] and reward == 21

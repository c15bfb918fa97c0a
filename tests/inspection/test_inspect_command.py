import math
import re
import shutil
import subprocess

import pytest

import mdpkit
from mdpkit._support.bundled import bundled_models
from mdpkit.inspection.latex import escaped

AWKWARD = r"""
model "50% of $x_1 & {more}" "\input{secret} ~ ^ # <script>alert(1)</script> | é ≤ 信道"
param N0 = 1e-7 mW       "100% [noise] \end{document} $"
param N_0 = 2
param _a__b = 3          "[1] `code` *star*"
param η_max = 0.5
state 信道: {idle, very_busy} = idle
state x̂: 0..3 = 0
action Α: bool
next 信道 = very_busy
next x̂ = if Α then 0 else min(x̂ + 1, 3)
reward = η_max * x̂'^2 * N_0 * _a__b * N0 * (信道 == idle)
objective average
"""


def text(cli, *arguments):
    outcome = cli("inspect", *arguments, "--json")
    assert outcome.code == 0, outcome.err
    return next(iter(outcome.json["formulas"].values()))["text"]


def saved(tmp_path, model):
    (path := tmp_path / "m.mdp").write_text(model, "utf-8")
    return path


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [
        (["hybrid_backscatter", "reward"], "reward = prr − overflow"),
        (["hybrid_backscatter", "snr_b"], "snr_b = ρ·Pᵢₙ·gain(d_D)·h_D / noise"),
        (["hybrid_backscatter", "gain"], "gain(d) = G₀·d^(−λ)"),
        (["hybrid_backscatter", "P_in", "--expand"], "Pᵢₙ = P_T·G₀·d_H^(−λ)·h_H"),
        (["hybrid_backscatter", "prr", "--at", "mode=backscatter"], "prr = (1 − ber_b)^L"),
        (["hybrid_backscatter", "P_in", "--diff", "P_T"], "∂Pᵢₙ/∂P_T = h_H·gain(d_H)"),
        (["hybrid_backscatter", "P_T", "--set", "P_T=2 W"], "P_T = 2 W"),
        (["hybrid_backscatter", "N_t"], "Nₜ = Rₐ/R_b = 3"),
        (["eh_link", "ok", "--at", "p=1"], "ok ~ Bernoulli(1 − exp(−g[c]))"),
        (["eh_link", "q'"], "q′ = min(q − sent + arrival, n)"),
        (["eh_link", "2 * g[c]", "--at", "c=1"], "2·g[c] = 2·g[1] = 1"),
        (["inventory", "ordering"], "ordering = {4 + 2·order if order > 0; 0 otherwise}"),
        (["forest", "age'", "--at", "a=wait"], "age′ ~ {0: fire, min(age + 1, ages − 1): 1 − fire}"),
    ],
)
def test_a_formula_reads_as_mathematics(cli, arguments, shown):
    assert text(cli, *arguments) == shown


@pytest.mark.parametrize(
    ("formula", "shown"),
    [
        ("a - (b - c)", "a − (b − c)"),
        ("a / (b * c)", "a / (b·c)"),
        ("a / (b / c)", "a / (b/c)"),
        ("-(a + b) * c", "−(a + b)·c"),
        ("(-a)^2 + -a^2", "(−a)² − a²"),
        ("(a^b)^c + a^b^c", "(a^b)^c + a^(b^c)"),
        ("(a * b) % c * 2", "((a·b) mod c)·2"),
        ("a / a", "a/a"),
        ("sum(a * i for i in 1..b if i != c) * 2", "(Σ[i = 1…b, i ≠ c] a·i)·2"),
        ("not (a > b or b > c) and c > 1", "(not (a > b or b > c) and c > 1)"),
    ],
)
def test_brackets_keep_the_meaning(cli, tmp_path, formula, shown):
    path = saved(tmp_path, f"param a = 1\nparam b = 2\nparam c = 3\nreward r = {formula}\nobjective average")
    assert text(cli, path, "r") == f"r = {shown}"


def test_the_terminal_shows_cases_and_a_tree(cli):
    out = cli("inspect", "hybrid_backscatter", "prr").out
    assert "  prr = ⎨ (1 − ber_a)^L   if mode = transmit\n" in out
    assert re.search(r"── P_T = 30 dBm +param: RF source power", out) and max(map(len, out.split("\n"))) <= 120


@pytest.mark.parametrize("name", bundled_models())
def test_the_overview_has_every_name(cli, name):
    formulas = cli("inspect", name, "--json").json["formulas"]
    declared = {name for name in mdpkit.load(name).problem.model.definitions if not name.startswith(("re(", "im("))}
    assert {*declared, "reward", "objective"} <= set(formulas)
    assert all(entry["latex"] and "too long" not in entry["text"] for entry in formulas.values())


def test_all_values_given_leave_a_number(cli):
    found = cli("inspect", "rayleigh_bpsk", "ber", "--at", "h=0.5", "--at", "P=-40 dBm", "--json").json
    assert found["formulas"]["ber"]["value"] == pytest.approx(math.erfc(0.5**0.5) / 2)


def test_a_drawn_param_shows_its_values(cli, tmp_path):
    path = saved(tmp_path, "param d[1..2] ~ Uniform(5, 9)  reward = d[1]  objective average")
    (first,) = mdpkit.load(path).solve().terms.values()
    assert text(cli, path, "d[1]") == f"d[1] = {first:.12g}"
    assert "~ Uniform(5, 9)" in cli("inspect", path, "d[1]").out
    assert f"= [{first:.12g}, " in text(cli, path, "d", "--values")


def test_the_next_states(cli):
    found = cli("inspect", "inventory", "--next", "--at", "stock=1,order=1", "--json").json
    outcomes = {entry["state"]["stock'"]: entry["probability"] for entry in found["next"][0]["outcomes"]}
    assert outcomes == {2: 0.25, 1: 0.5, 0: 0.25}
    assert found["terms"] == {"sales": 8, "ordering": 6, "holding": 2} and found["value"] == 0
    assert re.search(r"1 +0\.5", cli("inspect", "inventory", "--at", "stock=1,order=1").out)


def test_a_continuous_next_value_is_given_by_its_mean(cli):
    found = cli("inspect", "hybrid_backscatter", "--at", "mode=harvest,p=0,busy=true,q=0,b=0", "--json").json
    mean = 0.6 * 1e-3 * 4**-2.7 * 0.05
    assert found["next_means"]["b'"] == pytest.approx(mean * -math.expm1(-12e-6 / mean))


def test_a_plot_follows_the_textbook_curve_and_keeps_an_earlier_one(cli, tmp_path):
    arguments = (
        "inspect",
        "rayleigh_bpsk",
        "ber",
        "--plot",
        "P=-40 dBm..-10 dBm step 10 dB",
        "--out",
        tmp_path,
        "--json",
    )
    first, second = cli(*arguments).json, cli(*arguments).json
    wanted = [(1 - math.sqrt(snr / (1 + snr))) / 2 for snr in (1, 10, 100, 1000)]
    assert first["plot"]["points"] == [-40, -30, -20, -10] and first["plot"]["unit"] == "dBm"
    assert first["plot"]["curves"][0]["values"] == pytest.approx(wanted, rel=1e-4)
    assert first["figures"] != second["figures"]
    assert [path.read_bytes()[1:4] for path in tmp_path.iterdir()] == [b"PNG"] * 2


def test_a_family_of_curves_over_a_variables_own_type(cli, tmp_path):
    found = cli(
        "inspect", "eh_link", "ok", "--plot", "p", "--plot", "c=0,3", "--out", tmp_path / "f.pdf", "--json"
    ).json
    curves = {curve["label"]: curve["values"] for curve in found["plot"]["curves"]}
    assert curves["c = 3"] == pytest.approx([1 - math.exp(-2 * p) for p in range(4)]) and len(curves) == 2


def test_a_formula_that_doubles_at_each_level_falls_back_and_says_so(cli, tmp_path):
    lets = "".join(f"let y{n + 1} = sin(y{n}) + cos(y{n})\n" for n in range(60))
    path = saved(tmp_path, f"state y0: real = 0\nnext y0 = 0\n{lets}reward = y60\nobjective average")
    found = cli("inspect", path, "y60", "--expand", "--json").json["formulas"]["y60"]
    assert found["text"] == "y₆₀ = sin(y₅₉) + cos(y₅₉)" and "some names stay" in found["notes"][0]
    found = cli("inspect", path, "reward", "--at", "y0=1", "--diff", "y0", "--json").json["formulas"]["reward"]
    y, slope = 1.0, 1.0
    for _ in range(60):
        y, slope = math.sin(y) + math.cos(y), slope * (math.cos(y) - math.sin(y))
    assert found["value"] == pytest.approx(slope, rel=1e-9, abs=0)
    with pytest.raises(mdpkit.Unsuited, match="expand=False"):
        mdpkit.load(path).formula("reward")


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ("eh_link rewrd", 2, "did you mean `reward`"),
        ("eh_link reward --at qq=1", 2, "did you mean `q`"),
        ("eh_link reward --at q=77", 2, "outside 0..9"),
        ("eh_link reward --at q=b", 2, "must be a constant"),
        ("eh_link reward --at ok=2", 2, "true or false"),
        ("cartpole pole --plot θ'=1..x", 2, "must be a constant"),
        ("eh_link reward --diff g", 2, "one element"),
        ("eh_link reward --diff ok", 2, "not a number"),
        ("eh_link 1/q --at q=0", 1, "division by zero"),
        ("eh_link --next --at q=1", 2, "give c, b, p"),
        ("eh_link --next --at c=1,q=3,b=0,p=1", 1, "require p <= b"),
        ("gambler --next --at capital=0,stake=1", 1, "terminal"),
        ("eh_link reward --plot q=0..9", 2, "give c, p with `--at`"),
        ("eh_link holding --plot q=9..0", 2, "from 1 to 1,000 points"),
        ("rayleigh_bpsk ber --plot h", 2, "two finite ends"),
        ("rayleigh_bpsk ber --at P=3", 2, "declared in dBm"),
        ("lottery stage --expect", 2, "is a symbol"),
    ],
)
def test_a_mistake_gets_a_clear_error(cli, monkeypatch, tmp_path, arguments, code, message):
    monkeypatch.chdir(tmp_path)
    outcome = cli("inspect", *arguments.split())
    assert outcome.code == code and message in outcome.err


def test_an_agent_shows_its_clauses(cli):
    (block,) = mdpkit.load("link_stability").written.all("agent")
    assert "picks predict[i, j]" in text(cli, "link_stability", block.name).split("\n")


def test_latex_of_a_formula(cli):
    assert (
        cli("inspect", "hybrid_backscatter", "gain", "--latex").out
        == "\\[ \\mathrm{gain}(d) = G_{0} \\cdot d^{-{\\lambda}} \\]\n"
    )


def test_the_document_has_the_units_as_written_and_text_as_text(tmp_path):
    mdpkit.load("hybrid_backscatter", P_T="27 dBm").export("latex", tmp_path / "m.tex")
    assert r"$P_{T}$ & $27\,\mathrm{dBm}$ & RF source power \\" in (tmp_path / "m.tex").read_text()
    mdpkit.loads(AWKWARD).export("latex", tmp_path / "m.tex")
    document = (tmp_path / "m.tex").read_text("ascii")
    assert r"\input" not in document and document.count(r"\end{document}") == 1
    assert r"\mathrm{N0}" in document and r"\mathrm{N\_0}" in document
    assert escaped(r"5% of $a_b\c") == r"5\% of \$a\_b\textbackslash{}c"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
@pytest.mark.parametrize("name", ["hybrid_backscatter", "frequency_hopping", "awkward"])
def test_the_document_compiles(tmp_path, name):
    (mdpkit.loads(AWKWARD) if name == "awkward" else mdpkit.load(name)).export("latex", tmp_path / "m.tex")
    command = ["pdflatex", "-no-shell-escape", "-halt-on-error", "-interaction=nonstopmode", "m.tex"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert run.returncode == 0 and "Missing character" not in (tmp_path / "m.log").read_text("latin-1"), run.stdout[
        -800:
    ]


def test_a_notebook_shows_formulas_and_keeps_text_as_text():
    model = mdpkit.loads(AWKWARD)
    page, result = model._repr_markdown_(), model.solve()._repr_html_()
    assert r"$\displaystyle {\eta}_{\mathrm{max}} = 0.5$" in page and "信道" in page
    assert "<script>" not in page + result and "$" not in re.sub(r"\$\\displaystyle [^$]*\$", "", page) + result
    assert "very&#95;busy" in result and "gap" in result


def test_values_that_break_a_requirement_get_a_note(cli, tmp_path):
    assert "break a `require`" in cli("inspect", "eh_link", "ok", "--expect", "--at", "c=1,p=3,b=2").out
    assert "break a `require`" not in cli("inspect", "eh_link", "ok", "--expect", "--at", "c=1,p=2,b=2").out
    assert (
        "2 point(s) break" in cli("inspect", "eh_link", "ok", "--plot", "p", "--at", "c=1,b=1", "--out", tmp_path).out
    )

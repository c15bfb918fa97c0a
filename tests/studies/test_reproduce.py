import csv
import math
from pathlib import Path

import pytest

import mdpkit
from mdpkit.studies.papers.claims import Claim
from mdpkit.studies.papers.study_file import StudyFile, bundled_studies
from mdpkit.studies.papers.verdicts import judge

pytestmark = pytest.mark.slow

COIN = """param p = 0.2
param bonus = 0
param p_scale = 1
param luck ~ Uniform(-1, 1)
state s: 0..0 = 0
action a: {stay, bet}
next s = 0
reward pay = 10 + (if a == bet then 4 * p_scale * p * (1 - p) + bonus * luck else 0)
metric share[i in 1..2] = i
objective average
policy stays { a = stay }
policy bets { a = bet }"""
STUDY = """title = "A coin"
[defaults]
model = "coin.mdp"
seeds = 1
[assumed]
odds = [{ p_scale = 0.5 }, { p_scale = 3 }]
unused = [1]
[algos]
"always" = { algo = "bets" }
[experiments.odds]
algos = ["always", "stays"]
declare = "metric twice = 2 * pay"
over = { p = "0.1..0.5 step 0.2" }
quick = { over = { p = [0.1, 0.3] } }
[[figures]]
kind = "sweep"
[[claims]]
claim = "Betting gains"
paper = "10%"
test = "gain"
measure = "twice"
of = { algo = "always", p = 0.5 }
against = { algo = "stays" }
about = 0.1
tolerance = 0.5
"""


@pytest.fixture(scope="module")
def study():
    over = {"p": [0.1, 0.3, 0.5, 0.7], "bonus": [0, 3]}
    return mdpkit.sweep(mdpkit.loads(COIN), over, "bets,stays", seeds=1, instances=4, workers=1)


BETS, STAYS = {"algo": "bets", "bonus": 0}, {"algo": "stays"}


@pytest.mark.parametrize(
    ("verdict", "details"),
    [
        ("reproduced", {"of": BETS | {"p": 0.5}, "about": 11, "tolerance": 0.01}),
        ("not reproduced", {"of": BETS | {"p": 0.5}, "at_most": 10.9}),
        ("inconclusive", {"of": BETS | {"p": 0.5, "bonus": 3}, "about": 11, "tolerance": 0.1}),
        (
            "reproduced",
            {
                "test": "gain",
                "of": BETS | {"p": "0.3..0.5 step 0.2"},
                "against": STAYS,
                "about": 0.092,
                "tolerance": 1e-6,
            },
        ),
        ("not reproduced", {"test": "gain", "of": BETS, "against": STAYS, "each": "p", "above": 0.05}),
        ("reproduced", {"test": "gain", "of": BETS, "against": STAYS, "above": 0.05}),
        ("not reproduced", {"test": "difference", "of": BETS | {"p": 0.3}, "against": {"p": 0.7}, "above": 0}),
        ("reproduced", {"test": "difference", "of": BETS | {"p": 0.3}, "against": {"p": 0.7}, "at_least": 0}),
        ("not reproduced", {"test": "difference", "of": BETS | {"p": 0.3}, "against": [STAYS, {"p": 0.5}], "above": 0}),
        ("reproduced", {"test": "rises", "of": BETS | {"p": [0.1, 0.3, 0.5]}, "along": "p"}),
        ("not reproduced", {"test": "rises", "of": BETS, "along": "p"}),
        ("not reproduced", {"test": "rises", "of": STAYS, "along": "p"}),
        ("reproduced", {"test": "falls", "of": {"algo": "bets", "p": [0.5, 0.7]}, "along": "p", "each": "bonus"}),
        ("not reproduced", {"measure": "share[*]", "of": STAYS, "at_least": 1.5}),
        ("reproduced", {"measure": "share[*]", "of": STAYS, "at_least": 1}),
        ("inconclusive", {"measure": "settling_steps", "of": STAYS, "above": 0}),
        (
            "reproduced",
            {
                "test": "gain",
                "of": BETS | {"p": 0.5},
                "against": {"experiment": "other", "algo": "bets", "bonus": 0},
                "above": 0.02,
            },
        ),
        ("inconclusive", {"untested": "no data"}),
    ],
)
def test_a_verdict_follows_from_the_intervals(study, verdict, details):
    assert judge(Claim(claim="", paper="", **details), {"": study, "other": study}).verdict == verdict


def test_a_bound_inside_the_interval_is_inconclusive(study):
    found = study.difference(study.points_where({"p": 0.5, "bonus": 3})[0], "bets", "stays")
    claim = {"claim": "", "paper": "", "test": "difference", "of": BETS | {"p": 0.5, "bonus": 3}, "against": STAYS}
    bounds = [found.value + shift * found.error for shift in (-1.01, -0.99, 0.99, 1.01)]
    verdicts = [judge(Claim(**claim, above=bound), {"": study}).verdict for bound in bounds]
    assert verdicts == ["reproduced", "inconclusive", "inconclusive", "not reproduced"]


@pytest.fixture
def paper(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine").mkdir()
    Path("mine/coin.mdp").write_text(COIN)

    def written(old="", new=""):
        Path("mine/paper.toml").write_text(STUDY.replace(old, new))
        return "mine/paper.toml"

    return written


def test_a_study_file_of_the_user_s_runs_and_its_claims_can_be_edited(cli, paper):
    found = cli("reproduce", paper(), "--workers", 1, "--json").json
    (claim,) = found["claims"]
    assert [claim[key] for key in ("claim", "paper", "measured", "verdict")] == [
        "Betting gains",
        "10%",
        "10%",
        "reproduced",
    ]
    assert [Path(path).name for path in found["figures"] if Path(path).is_file()] == ["1_odds.pdf", "1_odds.png"]
    runs = {path: path.stat().st_mtime_ns for path in Path("results/paper/odds/runs").iterdir()}
    shown = cli("reproduce", paper("about = 0.1", "about = 0.3"), "--workers", 1)
    assert shown.code == 0 and "0 reproduced, 1 not reproduced" in shown.out
    assert runs == {path: path.stat().st_mtime_ns for path in runs}
    assert cli("reproduce", paper("seeds = 1", "seeds = 2"), "--workers", 1).code == 0
    assert runs == {path: path.stat().st_mtime_ns for path in runs}
    assert cli("plot", "results/paper", "--out", "again").out.split() == ["again/1_odds.pdf", "again/1_odds.png"]


def test_a_refuted_claim_is_judged_again_under_other_assumed_values(cli, paper):
    def claim(about, *flags):
        path = paper("about = 0.1", f'assumes = ["odds"]\nabout = {about}')
        return cli("reproduce", path, "--workers", 1, "--json", *flags).json["claims"][0]

    assert (claim(0.1)["caveat"], claim(0.1)["variations"]) == ("rests on the assumed odds", [])
    assert claim(0.3)["caveat"] == "rests on the assumed odds; reproduced with p_scale = 3"
    assert [(each["measured"], each["verdict"]) for each in claim(0.3)["variations"]] == [
        ("5%", "not reproduced"),
        ("30%", "reproduced"),
    ]
    assert claim(3)["caveat"] == "rests on the assumed odds; it survives every variation (2)"
    assert "p_scale = 0.5" in Path("results/paper/variations.csv").read_text("utf-8")
    assert len(mdpkit.StudyResult.open("results/paper/odds.assumed/odds_1").points) == 1


def test_a_constant_that_an_algorithm_sets_itself_cannot_be_varied(paper):
    path = Path(paper("about = 0.1", 'assumes = ["odds"]\nabout = 0.1'))
    path.write_text(path.read_text().replace('algo = "bets"', 'algo = "bets", params = { p_scale = 1 }'))
    with pytest.raises(mdpkit.MdpkitError, match="`always` sets `p_scale` itself"):
        mdpkit.reproduce(path, workers=1)


def test_an_experiment_may_declare_another_objective(paper):
    path = paper('"metric twice', '"objective total horizon 3\\nmetric twice')
    assert mdpkit.reproduce(path, workers=1).experiments["odds"].rows[1].value == pytest.approx(30)


def test_a_reproduction_of_format_1_is_drawn_again(cli, tmp_path):
    outcome = cli("plot", Path(__file__).parent / "stored" / "paper_format_1", "--out", tmp_path)
    assert outcome.code == 0, outcome.err
    with (tmp_path / "1_odds.csv").open(newline="", encoding="utf-8") as file:
        drawn = [float(row["average reward"]) for row in csv.DictReader(file) if row["series"] == "always"]
    assert drawn == pytest.approx([10 + 4 * p * (1 - p) for p in (0.1, 0.3, 0.5)])


def test_a_quick_run_gives_no_verdict_on_points_that_it_skips(paper):
    result = mdpkit.reproduce(paper(), quick=True, workers=1)
    assert (result.claims[0].verdict, result.folder) == ("inconclusive", Path("results/paper-quick"))
    assert math.isclose(result.experiments["odds"].rows[2].value, 10.84)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("[defaults]", "[defaults", "not a study file in TOML"),
        ("seeds = 1", "seds = 1", "experiment `odds`: there is no setting `seds`; did you mean `seeds`?"),
        ("seeds = 1", 'seeds = "1"', "`seeds` must be a whole number"),
        ("p = 0.5 }", "p = 0.6 }", "claim 1: the experiment has no point at p = 0.6"),
        ('{ algo = "stays" }', '{ algo = "stay" }', "claim 1: this study has no `stay`"),
        ("tolerance = 0.5", "", "go together"),
        ('measure = "twice"', 'measure = "twise"', "did you mean `twice`"),
        ('kind = "sweep"', 'kind = "sweep"\nof = "gab"', "did you mean `gap`"),
        ("about = 0.1\ntolerance = 0.5", "", "takes just `against` and a bound"),
        ('claim = "Betting gains"', "", "a claim needs `claim`"),
        ('"sweep"', '"swep"', "figure 1: there is no kind of figure `swep`"),
        ("experiments.odds", 'experiments."../odds"', "its name is its folder's"),
        ("about = 0.1", 'assumes = ["ods"]\nabout = 0.1', "`ods` is not under `[assumed]`; did you mean `odds`?"),
        ("about = 0.1", 'assumes = ["unused"]\nabout = 0.1', "there is no param or option `unused`"),
        ("unused = [1]", "unused = 1", "it takes a list of the other values"),
        ("seeds = 1", "varied = { over = { p = [0.1] } }", "`varied` takes no `over`"),
        ('of = { algo = "always"', 'of = { experiment = "odds", algo = "always"', "only `against` may name"),
        ("coin.mdp", "dice.mdp", "there is no file or bundled model `dice.mdp`"),
    ],
)
def test_a_slip_in_a_study_file_shows_before_any_run(cli, paper, old, new, words):
    outcome = cli("reproduce", paper(old, new))
    assert outcome.code == 1 and words in outcome.err and not Path("results").exists()


@pytest.mark.parametrize("name", bundled_studies())
def test_a_bundled_study_fits_its_models(name):
    file = StudyFile(bundled_studies()[name])
    assert file.claims and file.figures
    assert {claim.experiment for claim in file.claims.values() if claim.experiment} <= set(file.designs(is_quick=True))

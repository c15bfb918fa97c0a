"""The radio library against closed forms and textbook figures."""

import math

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.special import erfc, ndtr
from small_models import errors_of, first_step, value_of

import mdpkit

FORMS = {
    "shannon(1 MHz, 15)": 4e6,
    "ber_bpsk(10 dB)": erfc(math.sqrt(10)) / 2,
    "ber_qpsk(10 dB)": erfc(math.sqrt(10)) / 2,
    "ber_ask(10 dB)": erfc(math.sqrt(5)) / 2,
    "ber_fsk(10 dB)": erfc(math.sqrt(5)) / 2,
    "ber_fsk_noncoherent(10 dB)": math.exp(-5) / 2,
    "ber_mpsk(2, 10)": erfc(math.sqrt(10)) / 2,
    "ber_mpsk(4, 10)": erfc(math.sqrt(10)) / 2,
    "ber_mpsk(8, 100)": erfc(math.sqrt(300) * math.sin(math.pi / 8)) / 3,  # only neighbours matter here
    "ber_mqam(4, 10)": erfc(math.sqrt(10)) / 2,
    "ber_mqam(16, 10)": (3 * erfc(2) + 2 * erfc(6) - erfc(10)) / 8,
    "ber_mqam(64, 70)": 7 / 24 * erfc(math.sqrt(10)),
    "packet_success(0.001, 128 bit)": 0.999**128,
    "to_dB(log_distance_loss(100 m, 1 m, 40 dB, 3))": 100,
}


@pytest.mark.parametrize(("formula", "expected"), FORMS.items())
def test_closed_forms(formula, expected):
    assert value_of(formula) == pytest.approx(expected, rel=1e-10, abs=0)


def test_free_space_loss_at_a_kilometre_and_a_gigahertz():
    assert value_of("to_dB(free_space_loss(1 km, 1 GHz))") == pytest.approx(92.45, abs=0.005)


def test_the_users_names_do_not_reach_into_the_library():
    assert value_of("ber_mpsk(8, 10)", "param pi = 3\ndef qfunc(x) = 0") == value_of("ber_mpsk(8, 10)")


def test_an_error_in_the_library_points_at_the_users_call():
    (error,) = errors_of("param ber = 1 + ber_mpsk(2, -1)")
    assert error.place.text == "ber_mpsk(2, -1)"


def wrong_bits(sent, received):
    return ((sent ^ sent >> 1) ^ (received ^ received >> 1)).bit_count()


def qam_by_regions(order, ebn0):
    """Every pair of a level and a decision region, on each axis."""
    bits = order.bit_length() - 1
    sides = [2 ** ((bits + 1) // 2), 2 ** (bits // 2)]
    energy = sum((side**2 - 1) / 3 for side in sides)
    noise = math.sqrt(energy / (2 * bits * ebn0))
    errors = 0.0
    for side in sides:
        borders = [-math.inf, *range(1, 2 * side - 1, 2), math.inf]
        for sent, received in np.ndindex(side, side):
            near, far = sorted(abs(border - 2 * sent) / noise for border in borders[received : received + 2])
            errors += wrong_bits(sent, received) * (ndtr(-near) - ndtr(-far)) / side
    return errors / bits


def psk_by_sectors(order, ebn0):
    """The density of the received phase, integrated over each sector."""
    bits = order.bit_length() - 1
    snr = bits * ebn0

    def density(phase):
        along = math.sqrt(snr) * math.cos(phase)
        ridge = along * math.exp(-snr * math.sin(phase) ** 2) * erfc(-along) / (2 * math.sqrt(math.pi))
        return math.exp(-snr) / (2 * math.pi) + ridge

    errors = 0.0
    for shift in range(1, order):
        chance = quad(density, (2 * shift - 1) * math.pi / order, (2 * shift + 1) * math.pi / order, epsabs=0)[0]
        errors += chance * np.mean([wrong_bits(sent, (sent + shift) % order) for sent in range(order)])
    return errors / bits


@pytest.mark.parametrize("ebn0", [0.001, 0.3, 4, 20])
@pytest.mark.parametrize(
    ("function", "reference", "orders"),
    [("ber_mqam", qam_by_regions, [2, 4, 8, 16, 32, 64, 256, 1024]), ("ber_mpsk", psk_by_sectors, [2, 4, 8, 16, 64])],
)
def test_bit_error_rates_are_exact_at_every_snr(function, reference, orders, ebn0):
    expected = [reference(order, ebn0) for order in orders]
    assert [value_of(f"{function}({order}, {ebn0})") for order in orders] == pytest.approx(expected, rel=1e-7, abs=0)
    text = f"action M: {{{', '.join(map(str, orders))}}}\ncost ber = {function}(M, {ebn0})"
    assert first_step(text, len(orders), M=orders)["ber"] == pytest.approx(expected, rel=1e-7, abs=0)


def test_an_order_that_has_no_gray_code_is_refused_only_where_it_is_used():
    (error,) = errors_of("param ber = ber_mqam(6, 10)")
    assert "`ber_mqam` takes 2, 4, 8" in error.message
    assert error.message.endswith("not 6")
    text = "action M: {0, 4}\ncost ber = if M > 0 then ber_mqam(M, 10) else 0"
    assert first_step(text, 2, M=[0, 4])["ber"] == pytest.approx([0, FORMS["ber_mqam(4, 10)"]])


def test_inspect_opens_the_exact_rates(cli, tmp_path):
    (tmp_path / "m.mdp").write_text("param s = 10  reward r = ber_mqam(16, s) + ber_mpsk(8, s)  objective average")
    for flags in ([], ["--latex"], ["--expand"]):
        assert cli("inspect", tmp_path / "m.mdp", "r", *flags).code == 0
    ends = [mdpkit.load(tmp_path / "m.mdp", s=10 + step).solve().value for step in (-1e-4, 1e-4)]
    slope = mdpkit.load(tmp_path / "m.mdp").formula("r", diff="s", values=True)
    assert float(slope.doit()) == pytest.approx((ends[1] - ends[0]) / 2e-4, rel=1e-6)

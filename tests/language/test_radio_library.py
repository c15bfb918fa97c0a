"""The radio library against closed forms and textbook figures."""

import math

import pytest
from scipy.special import erfc
from small_models import errors_of, value_of

FORMS = {
    "shannon(1 MHz, 15)": 4e6,
    "ber_bpsk(10 dB)": erfc(math.sqrt(10)) / 2,
    "ber_qpsk(10 dB)": erfc(math.sqrt(10)) / 2,
    "ber_ask(10 dB)": erfc(math.sqrt(5)) / 2,
    "ber_fsk(10 dB)": erfc(math.sqrt(5)) / 2,
    "ber_fsk_noncoherent(10 dB)": math.exp(-5) / 2,
    "ber_mpsk(2, 10)": erfc(math.sqrt(10)) / 2,
    "ber_mpsk(4, 10)": erfc(math.sqrt(10)) / 2,
    "ber_mpsk(8, 10)": erfc(math.sqrt(30) * math.sin(math.pi / 8)) / 3,
    "ber_mqam(4, 10)": erfc(math.sqrt(10)) / 2,
    "ber_mqam(16, 10)": 3 / 8 * erfc(2),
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
    assert value_of("ber_mpsk(8, 10)", "param pi = 3\ndef qfunc(x) = 0") == pytest.approx(FORMS["ber_mpsk(8, 10)"])


def test_an_error_in_the_library_points_at_the_users_call():
    (error,) = errors_of("param ber = 1 + ber_mpsk(2, -1)")
    assert error.place.text == "ber_mpsk(2, -1)"

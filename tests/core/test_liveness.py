import pytest

from fogwalk.flow.liveness import LEAST_DOUBT_S, Liveness, Standing


def test_answers_that_sat_out_a_stall_do_not_slow_the_next_doubt():
    liveness = Liveness()
    liveness.time(0.002, 1.0)
    for sent_at in (1.0, 1.1, 1.2):
        liveness.time(3.0 - sent_at, 3.0)
    assert liveness.patience_s(Standing.HEARD) == LEAST_DOUBT_S


def test_patience_follows_a_link_that_has_become_slow():
    liveness = Liveness()
    liveness.time(0.002, 0.0)
    for number in range(1, 40):
        liveness.time(3.0, 3.5 * number)
    assert liveness.patience_s(Standing.DOUBTED) == pytest.approx(12, rel=0.05)

import pytest

from npud.kube.converge import MAX_REST_S, PROCESSOR_SHARE, Pace


def test_a_publisher_rests_only_under_a_lasting_load():
    pace, now_s, rests = Pace(), 100.0, []
    for _ in range(50):
        rests.append(pace.rest_s(0.004, now_s))
        now_s += rests[-1]

    assert rests[:10] == [0] * 10
    assert rests[-1] == pytest.approx(0.004 / PROCESSOR_SHARE)
    assert pace.rest_s(60, now_s) == MAX_REST_S
    assert pace.rest_s(0.004, now_s + 5) == 0

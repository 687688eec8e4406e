"""The report's arithmetic, against published values and against the rows read the slow way."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import fogwalk

pytest.importorskip("matplotlib")
pytest.importorskip("scipy")

from fogwalk.auction import BIDDERS
from fogwalk.selection import POLICIES
from fogwalk_emulator.report import metrics, palette, queues, significance, tasks, timeline
from fogwalk_emulator.report.study import read_studies
from fogwalk_emulator.results import read_rows, reading


def test_anova_and_lsd_give_the_auction_papers_tables_4_and_5():
    # Any data with the paper's gaps between means and its sum of squares within groups will do.
    noise = np.arange(-5.0, 6) * math.sqrt(1583952298280.72 / 3 / 110)
    groups = {"rl": noise, "spsb": noise + 240349.36364, "fcfs": noise + 10654.45455}
    table = significance.anova(groups)
    assert table[:4] == pytest.approx((405683979302.606, 2, 1583952298280.72, 30))
    assert (round(table.f, 3), round(table.p, 3)) == (3.842, 0.033)
    pairs = list(significance.least_significant_differences(groups))
    assert [round(pair.p, 3) for pair in pairs] == [0.020, 0.914, 0.026]
    assert (pairs[0].error, pairs[0].low, pairs[0].high) == pytest.approx(
        (97978.11, -440447.368, -40251.3593)
    )


def test_mann_whitney_gives_the_auction_papers_table_6():
    ours = [1, 2, 3, 4, 5, 6, 7, 8, 18, 21, 22]
    groups = {"rl": ours, "spsb": [rank for rank in range(1, 23) if rank not in ours]}
    (found,) = significance.mann_whitney(groups)
    assert (found.first_sum, found.second_sum, found.u, round(found.p, 3)) == (97, 156, 90, 0.053)


@pytest.mark.filterwarnings("error")
def test_groups_that_do_not_vary_have_no_p():
    groups = {"a": [0.1] * 3, "b": [0.1] * 3}
    assert math.isnan(significance.anova(groups).p)
    assert math.isnan(next(significance.least_significant_differences(groups)).p)
    assert math.isnan(next(significance.mann_whitney(groups)).p)


def test_an_interval_is_students_and_needs_two_runs():
    assert metrics.interval([1, 2, 3]) == pytest.approx(4.3027 / math.sqrt(3), rel=1e-4)
    assert math.isnan(metrics.interval([1]))


def test_a_method_keeps_its_look_and_no_two_share_one():
    for built_in in (POLICIES.built_in, BIDDERS.built_in):
        among_many = palette.looks([*map(str, range(30)), *built_in])
        assert len(set(among_many.values())) == len(among_many)
        assert all(palette.looks([name])[name] == among_many[name] for name in built_in)


@given(st.lists(st.lists(st.sampled_from("abcdefghijklmnopqrstuvwxyz"), unique=True), max_size=12))
def test_every_visible_node_has_a_lane_to_itself(periods):
    found = timeline.stays(periods)
    for index, period in enumerate(periods):
        here = [stay for stay in found if stay.first <= index < stay.end]
        assert sorted(stay.node for stay in here) == sorted(period)
        assert len({stay.lane for stay in here}) == len(period)
    assert all(stay.lane < max(timeline.NAMED_NODES, *map(len, periods)) for stay in found)


@pytest.fixture(scope="module")
def crowd(tmp_path_factory):
    out = tmp_path_factory.mktemp("crowd")
    bidders = ["--bidder", "offload", "--bidder", "value"]
    fogwalk("simulate", "crowd", *bidders, "--processes", 1, "--no-report", "--out", out)
    return out


def test_small_chunks_give_what_the_rows_give(crowd, monkeypatch):
    monkeypatch.setattr(reading, "CHUNK_BYTES", 20_000)
    (study,) = read_studies([crowd])
    rows = [row for case, _, row in read_rows(crowd) if case.bidder == "value"]
    found, result = study.tasks["value"], study.results()["value"]
    urgent_s = [row.total_s for row in rows if row.urgency == 10]
    assert result["urgent_delay_s"] == pytest.approx(np.mean(urgent_s))
    assert result["mean_price"] == pytest.approx(
        np.mean([r.price for r in rows if r.node != "local"])
    )
    assert result["delay_parts_s"]["wait"] == pytest.approx(np.mean([r.wait_s for r in rows]), 1e-4)
    course = found.runs[0]
    assert course.width > 1
    bins = [row.task // course.width for row in rows]
    assert course["delay_s"] == pytest.approx(
        np.bincount(bins, [row.total_s for row in rows], tasks.BINS)
    )
    assert found.delays_s.quantile(0.95) == pytest.approx(result["p95_delay_s"], 0.01)
    assert list(found.track["task"]) == [row.task for row in rows if row.device == "device-1"]


def test_a_queue_under_poisson_load_stands_beside_its_model(crowd):
    (study,) = read_studies([crowd])
    queue = next(q for q in queues.measured(study) if q[:2] == ("offload", "fog"))
    assert (queue.slots, queue.limit) == (4, 20)
    assert queue.arrival_per_s == pytest.approx(10 * 50 / 60, rel=0.05)
    assert queue.response_s == pytest.approx(queue.model_response_s, rel=0.1)
    assert queue.blocked_percent == pytest.approx(queue.model_blocked_percent, abs=2)

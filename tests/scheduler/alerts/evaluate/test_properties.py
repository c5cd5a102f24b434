from unittest.mock import Mock

from hypothesis import given
from hypothesis import strategies as st

from common.clock import MINUTE
from scheduler.alerts.evaluate.tracker import Tracker
from tests.support.alerting import START, monitor, verdicts


@st.composite
def histories(draw):
    """A monitor, and its verdicts round by round. Some regions may be silent throughout."""
    regions = tuple("abcde"[: draw(st.integers(1, 5))])
    silent = " " * draw(st.integers(0, len(regions) - 1))
    rule = {
        "quorum": draw(st.none() | st.integers(1, len(regions))),
        "failures": draw(st.integers(1, 3)),
        "recoveries": draw(st.integers(1, 3)),
    }
    size = len(regions) - len(silent)
    patterns = draw(st.lists(st.text("..xxs", min_size=size, max_size=size), min_size=3, max_size=12))
    rounds = [verdicts(p + silent, START + n * MINUTE, regions=regions) for n, p in enumerate(patterns)]
    return monitor(regions=regions, rule=rule), rounds


def play(subject, rounds):
    journal = Mock()
    tracker = Tracker(journal, journal.notify, START, {})
    tracker.configure({subject.id: subject}, START, {})
    for number, arrivals in enumerate(rounds):
        tracker.sweep(START + number * MINUTE, 100)
        tracker.absorb(arrivals, START + number * MINUTE)
    saved = [call.args[0] for call in journal.save_incident.call_args_list]
    events = [call.args[1] for call in journal.notify.call_args_list]
    spans = dict.fromkeys((i.id, i.status, i.started_at, i.ended_at) for i in saved)
    return [*spans], [(e.id, e.replaces) for e in events]


@given(histories(), st.randoms(use_true_random=False))
def test_the_order_within_a_round_does_not_matter(history, random):
    subject, rounds = history
    assert play(subject, [random.sample(votes, len(votes)) for votes in rounds]) == play(subject, rounds)


@given(histories(), st.randoms(use_true_random=False))
def test_repeats_of_any_earlier_verdict_do_not_matter(history, random):
    subject, rounds = history
    sent, noisy = [], []
    for votes in rounds:
        noisy.append([])
        for vote in votes:
            sent.append(vote)
            noisy[-1] += [vote, *random.choices(sent, k=2)]
    assert play(subject, noisy) == play(subject, rounds)


@given(histories())
def test_every_alert_goes_out_once_and_every_recovery_follows_its_alert(history):
    _, events = play(*history)
    assert len(set(events)) == len(events)
    told = None
    for event_id, replaces in events:
        incident, kind = event_id.split("-")
        assert (incident if kind == "recovered" else replaces) == told
        told = None if kind == "recovered" else incident


@given(st.lists(st.text(".x", min_size=3, max_size=3), max_size=15))
def test_the_default_rule_agrees_with_a_plain_count(patterns):
    down = [False] + [pattern.count("x") >= 2 for pattern in patterns]
    expected = ["down" if down[n] else "recovered" for n in range(1, len(down)) if down[n] != down[n - 1]]
    _, events = play(monitor(), [verdicts(p, START + n * MINUTE) for n, p in enumerate(patterns)])
    assert [event_id.split("-")[1] for event_id, _ in events] == expected

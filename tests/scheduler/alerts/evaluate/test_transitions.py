from unittest.mock import Mock

from common.clock import MINUTE
from scheduler.alerts.evaluate import transitions
from scheduler.alerts.evaluate.monitor_state import Inputs, MonitorState
from scheduler.alerts.evaluate.quorum import DOWN, UP
from scheduler.alerts.evaluate.reports import Reports
from scheduler.alerts.evaluate.tracker import Tracker
from scheduler.state.alert_types import Record
from tests.support.alerting import START, monitor, verdicts


def test_advancing_changes_nothing_in_place_and_a_second_time_sends_nothing():
    reports = Reports(monitor(regions=("ams",)), 1, "")
    reports.votes.cast(reports.votes.begin(START, START, START, void=0, partial=False), 1, DOWN, UP)
    blank, inputs = MonitorState(Record()), Inputs(reports, [], START, START, START, None, lambda *_: False)
    first = transitions.advance(blank, inputs)
    assert [(channels, event.type) for channels, event in first.notifications] == [(("ops",), "down")]
    assert first.incidents == [first.state.record.incident]
    assert (blank, transitions.advance(blank, inputs)) == (MonitorState(Record()), first)
    second = transitions.advance(first.state, inputs)
    assert (second.state, second.notifications, second.incidents) == (first.state, [], [])


def test_a_record_is_saved_only_when_its_value_changes():
    journal = Mock()
    tracker = Tracker(journal, Mock(), START, {})
    tracker.configure({"api": monitor()}, START, {})
    saves = []
    for number, pattern in enumerate(["...", "...", "xxx", "xxx", "...", "..."]):
        now = START + number * MINUTE
        tracker.sweep(now, 100)
        tracker.absorb(verdicts(pattern, now), now)
        saves.append(journal.changes.save_record.call_count)
    assert saves == [0, 0, 2, 2, 3, 3]  # The third region adds its finding to the incident.

import random
from dataclasses import replace

import pytest

from scheduler.holds.declared import follow_tags, with_maintenance
from scheduler.state.holds import Hold
from tests.support.virtual_scheduler import config_of, monitor


def window(start, end, declared_at, **selector):
    times = {"starts_at": start, "ends_at": end, "created_at": declared_at}
    return Hold(id="", kind="maintenance", reason="", created_by="", **times, **selector)


@pytest.mark.parametrize("seed", range(10))
def test_a_tag_counts_as_it_was_then_and_no_edit_changes_the_past(seed):
    rng, ids, histories, windows, tagged_at = random.Random(seed), "abc", {}, [], []
    tagged, past = {"a"}, {}
    for now in range(1, 60):
        tagged = tagged ^ {rng.choice(ids)} if rng.random() < 0.3 else tagged
        tagged_at.append(tagged)
        config = config_of(*(replace(monitor(key), tags=("db",) * (key in tagged)) for key in ids))
        if declares := rng.random() < 0.1:
            start = max(1, now + rng.randint(-10, 10))
            windows.append(window(start, start + rng.randint(1, 15), now, tags=("db",)))
        histories = follow_tags(histories, {"db"} if windows else (), config, now, 0)
        for key, each in with_maintenance(config, windows, histories).monitors.items():
            covered = [bool(each.schedule and each.schedule.in_maintenance(at)) for at in range(1, now + 1)]
            assert covered == [
                any(
                    w.starts_at <= at < w.ends_at and key in tagged_at[max(at, w.created_at) - 1]
                    for w in windows
                )
                for at in range(1, now + 1)
            ]
            assert declares or covered[:-1] == past.get(key, [])
            past[key] = covered


def test_monitors_with_the_same_windows_share_a_schedule():
    windows = [window(10, 20, 0, all=True), window(30, 40, 0, monitors=("c",))]
    a, b, c = with_maintenance(config_of(*map(monitor, "abc")), windows, {}).monitors.values()
    assert a.schedule is b.schedule
    assert c.schedule.excluded(0, 35).maintenance == ((10, 20), (30, 35))


def test_a_monitor_of_an_unreadable_set_keeps_its_tag():
    histories = follow_tags({}, ["db"], config_of(replace(monitor("a"), tags=("db",))), 5, 0)
    assert follow_tags(histories, ["db"], replace(config_of(), complete=False), 9, 0) == histories
    assert follow_tags(histories, ["db"], config_of(), 9, 0) == {"db": {"a": ((0, 9),)}}


def test_the_first_window_of_a_tag_reaches_back_although_the_tag_is_looked_up_later():
    config = config_of(replace(monitor("a"), tags=("db",)))
    declared = with_maintenance(
        config, [window(10, 20, 50, tags=("db",))], follow_tags({}, ["db"], config, 51, 0)
    )
    assert declared.monitors["a"].schedule.excuses(10, 20)

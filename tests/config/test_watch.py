import asyncio
import shutil
import sys

import pytest
import trustme

from scheduler.config.load import load
from scheduler.config.reload import load_aside
from scheduler.config.watch import watch
from tests.support.waiting import eventually

POLL = 0.02


def monitors(*ids, keys=""):
    return "monitors:\n" + "".join(
        f"  {id}: {{request: {{url: 'https://a.example/', {keys}}}}}\n" for id in ids
    )


class Watcher:
    def __init__(self, path, current=None, poll=POLL):
        self.events = []
        current = current or load(path, {})
        self.task = asyncio.create_task(
            watch(path, {}, current, self.events.append, self.events.append, poll=poll)
        )

    async def next(self):
        await eventually(lambda: self.events or self.task.done(), timeout=60)
        return self.events.pop(0) if self.events else self.task.result()


@pytest.fixture
async def start():
    watchers = []
    yield lambda *args, **options: watchers.append(Watcher(*args, **options)) or watchers[-1]
    for watcher in watchers:
        watcher.task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await watcher.task


async def test_a_bad_edit_is_reported_once_and_a_good_one_follows(write, start):
    path = write(monitors("a"))
    watcher = start(path)
    write(monitors("a", keys="methd: GET"))
    assert (await watcher.next()).endswith("monitors.a.request.methd: did you mean method?")
    write("")
    assert (await watcher.next()).endswith("the file is empty")
    path.unlink()
    assert "cannot be read" in await watcher.next()
    write(monitors("a", "b"), ".monitors.yaml.swp").rename(path)
    assert list((await watcher.next()).monitors) == ["a", "b"]
    await asyncio.sleep(25 * POLL)
    assert watcher.events == []


async def test_an_edit_before_watching_began_is_not_missed(write, start):
    current = load(write(monitors("a")), {})
    watcher = start(write(monitors("a", "b")), current)
    assert list((await watcher.next()).monitors) == ["a", "b"]


async def test_a_valid_first_half_of_a_file_is_never_used(write, start, monkeypatch):
    path = write(monitors("a", "b"))

    async def finish_writing_later(*args, **options):
        outcome = await load_aside(*args, **options)
        if len(outcome.config.monitors) == 1:
            asyncio.get_running_loop().call_later(5 * POLL, write, monitors("a", "b", "c"))
        return outcome

    monkeypatch.setattr("scheduler.config.watch.load_aside", finish_writing_later)
    watcher = start(path)
    write(monitors("a"))
    assert list((await watcher.next()).monitors) == ["a", "b", "c"]


async def test_files_come_and_go_in_a_folder(write, start, tmp_path):
    first = write(monitors("a"), "a.yaml")
    watcher = start(tmp_path)
    write(monitors("b"), "team/b.yaml")
    assert list((await watcher.next()).monitors) == ["a", "b"]
    first.unlink()
    assert list((await watcher.next()).monitors) == ["b"]


@pytest.mark.parametrize("watched", [".", "monitors.yaml"])
async def test_a_config_map_swaps_its_data_link(write, start, tmp_path, watched):
    write(monitors("a"), "..first/monitors.yaml")
    (tmp_path / "..data").symlink_to("..first")
    (tmp_path / "monitors.yaml").symlink_to("..data/monitors.yaml")
    watcher = start(tmp_path / watched)
    write(monitors("b"), "..second/monitors.yaml")
    (tmp_path / "..data_tmp").symlink_to("..second")
    (tmp_path / "..data_tmp").rename(tmp_path / "..data")
    shutil.rmtree(tmp_path / "..first")
    assert list((await watcher.next()).monitors) == ["b"]


async def test_a_certificate_appears_and_is_renewed(write, start):
    watcher = start(write(monitors("a")))
    write(monitors("a", keys="tls: {ca: ca.pem}"))
    assert "No such file" in await watcher.next()
    for _ in range(2):
        pem = trustme.CA().cert_pem.bytes()
        write(pem, "ca.pem")
        assert (await watcher.next()).monitors["a"].spec.request.tls.ca == pem.decode()


async def test_a_reload_that_cannot_run_is_tried_again(write, start, monkeypatch):
    watcher = start(write(monitors("a")))
    with monkeypatch.context() as patch:
        patch.setattr(sys, "executable", shutil.which("false"))
        write(monitors("a", "b"))
        assert "will try again" in await watcher.next()
    while isinstance(event := await watcher.next(), str):
        assert "will try again" in event
    assert list(event.monitors) == ["a", "b"]


async def test_the_child_gives_the_same_set_and_keeps_schedules_shared(write):
    env, ids = {"KEY": "secret"}, [f"m{n}" for n in range(250)]
    path = write(monitors(*ids, keys="body: '${KEY}'"))
    assert (await load_aside(path, env, need_regions=False)).config == load(path, env)
    assert "and 240 more" in (await load_aside(path, env, need_regions=True)).problem
    write(monitors(*ids) + "defaults: {hours: c}\ncalendars: {c: {timezone: Asia/Tokyo, hours: {mon: open}}}")
    config = (await load_aside(path, {}, need_regions=False)).config
    [schedule] = {monitor.schedule for monitor in config.monitors.values()}
    assert schedule.phase(0) == "closed"

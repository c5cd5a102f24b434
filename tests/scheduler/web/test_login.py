import re

import pytest

from tests.support.dashboard import CRON_SECRET, MONITORS, TOKEN, open_site


@pytest.mark.parametrize("pasted", ["  {}{} \n", "\u00a0{}{}\u200b", "{}\r\n {}"])
async def test_a_token_is_accepted_as_it_was_pasted(site, pasted):
    for token in (TOKEN, await site.token("duty", "viewer")):
        answer = await site.visitor.post("/login", data={"token": pasted.format(token[:5], token[5:])})
        assert answer.status_code == 303


async def test_a_header_may_have_more_spaces_before_its_token(site):
    for path, token in [("/api/fleet", TOKEN), ("/metrics", CRON_SECRET)]:
        assert (await site.visitor.get(path, headers={"Authorization": f"Bearer  \t{token}"})).is_success


async def test_two_schedulers_on_one_host_keep_their_own_sessions(site, tmp_path):
    async def logged_in():
        return [(await site.visitor.get(f"{each.url}/audit")).is_success for each in (site, other)]

    (folder := tmp_path / "other").mkdir()
    async with open_site(folder, MONITORS, "another-token") as other:
        for each in (site, other, other, site):
            token = each.scheduler.settings.dashboard_token
            await site.visitor.post(f"{each.url}/login", data={"token": token})
        assert (await logged_in(), len(site.visitor.cookies)) == ([True, True], 2)
        for each, left in [(site, [False, True]), (other, [False, False])]:
            csrf = re.search(r'name="csrf" value="(\w+)"', (await site.visitor.get(f"{each.url}/")).text)[1]
            await site.visitor.post(f"{each.url}/logout", data={"csrf": csrf})
            assert await logged_in() == left


async def test_a_form_sent_while_logged_out_is_said_to_have_done_nothing(site):
    assert "Nothing was done" in (await site.visitor.post("/check", follow_redirects=True)).text
    assert "Nothing was done" not in (await site.visitor.post("/logout", follow_redirects=True)).text

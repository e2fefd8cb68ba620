"""What each route is owed, through failovers, outages and time."""

from collections import Counter
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from deletionguard.api.notifications import NotificationRoute
from deletionguard.notify import outbox as module
from deletionguard.notify.notices import Notice
from deletionguard.notify.outbox import Outbox, OutboxHead, OutboxPage
from tests.support.values import START, at, held_claim

CHAT, AUDIT = ROUTES = [NotificationRoute(name="chat"), NotificationRoute(name="audit")]


def notice(name, when=START, kind="override"):
    words = dict.fromkeys(("who", "title", "text", "command"), "")
    return Notice(id=name, kind=kind, at=when, subject=held_claim().ref, **words)


def opened(routes=ROUTES):
    outbox = Outbox(OutboxHead(horizon=START), [])
    outbox.set_routes(routes, START)
    return outbox


def reloaded(outbox):
    pages = [OutboxPage.model_validate(page.dump()) for page in reversed(outbox.pages)]
    return Outbox(OutboxHead.model_validate(outbox.head.dump()), pages)


def deliver(outbox, route):
    entries = outbox.undelivered(route)
    if entries:
        outbox.head.routes[route].delivered = entries[-1].number
    return [entry.notice.id for entry in entries]


def test_turning_it_on_tells_what_still_stands_and_no_history():
    outbox = opened()
    outbox.enter([notice("past", at(seconds=-1)), notice("waits", at(days=-3), "approvalWanted")], ROUTES)
    assert deliver(outbox, "chat") == ["waits"]


def test_a_route_that_is_added_later_gets_no_history_and_the_others_lose_nothing():
    outbox = opened([CHAT])
    outbox.enter([notice("entered", at(minutes=1))], [CHAT])
    outbox.set_routes(ROUTES, at(minutes=5))
    outbox.enter([notice("before", at(minutes=4)), notice("after", at(minutes=6))], ROUTES)
    assert deliver(outbox, "audit") == ["after"]
    assert deliver(outbox, "chat") == ["entered", "before", "after"]


@pytest.fixture
def small(monkeypatch):
    monkeypatch.setattr(module, "PAGE_LENGTH", 2)
    monkeypatch.setattr(module, "MOST_PAGES", 3)


@pytest.mark.usefixtures("small")
def test_a_full_outbox_drops_the_oldest_counts_them_and_never_enters_them_again():
    outbox, lost, delivered = opened(), Counter(), []
    every = [
        notice(str(index), at(seconds=index), ("override", "gateFailed")[index % 2]) for index in range(10)
    ]
    for count in range(1, 11):
        outbox.enter(every[:count], ROUTES)
        lost += outbox.backlog(outbox.forget_excess({posted.id for posted in every}))
        delivered += deliver(outbox, "chat")
        outbox = reloaded(outbox)
    assert delivered == list("0123456789")
    assert (lost, deliver(outbox, "audit")) == ({"audit": 4}, list("456789"))


@given(
    st.lists(
        st.sampled_from(["override", "gateFailed", "hours pass", "failover", "chat", "audit"]), max_size=60
    )
)
def test_each_route_gets_each_event_once_and_the_outbox_ends_empty(steps):
    outbox, now, posted, got = opened(), START, [], {"chat": [], "audit": []}
    for step in [*steps, "chat", "audit", "hours pass"]:
        if step in got:
            got[step] += deliver(outbox, step)
        elif step == "hours pass":
            now += timedelta(hours=2)
            outbox.forget_old({each.id for each in posted if each.is_standing}, now)
        elif step == "failover":
            outbox = reloaded(outbox)
            outbox.set_routes(ROUTES, now)
        else:
            posted.append(notice(str(len(posted)), now, step))
        outbox.enter(posted, ROUTES)  # The cluster goes on showing all of it.
    assert got["chat"] == got["audit"] == [each.id for each in posted]
    assert outbox.pages == []
    outbox.forget_old((), now)
    assert outbox.head.told == []

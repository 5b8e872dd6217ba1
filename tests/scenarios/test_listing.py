"""`list` by queue, by text and in the order of the next time, and `search`."""

import random
from itertools import chain, product

import pytest

from schedule_core import Snooze
from schedule_core._store import listing, search
from tests.scenarios.kit import HOUR, prompts, refused, t


def in_pages(registry, order, **filters):
    seen, after = [], {}
    while page := registry.list(order=order, limit=7, **filters, **after):
        seen += page
        after = {"after_id": page[-1].id} | ({"after_time": page[-1].scheduled_at} if order == "next" else {})
    return [rec.id for rec in seen]


def in_stretches(registry, text=None, **filters):
    """The ids that each call finds."""
    calls = [registry.search(text, **filters)]
    while calls[-1].stopped_at is not None:
        calls.append(registry.search(text, before_id=calls[-1].stopped_at, **filters))
    return [[rec.id for rec in found.records] for found in calls]


@pytest.mark.slow
@pytest.mark.parametrize("few", [2, 2000])
def test_pages_hold_just_what_matches_in_either_order(worker, clock, monkeypatch, few):
    monkeypatch.setattr(listing, "_FEW", few)
    monkeypatch.setattr(search, "_STRETCH", 11)
    reg, pick = worker(queues=["a", "b"]), random.Random(1).choice
    choices = {"prompt": ["tea", "coffee"], "after": range(1, 9), "queue": "abc", "created_by": ["ann", None]}
    ids = reg.create_many({name: pick(values) for name, values in choices.items()} for _ in range(40))
    clock.advance(4)
    done, snoozed, retried, paused, *_ = reg.claim(6)
    reg.complete(done), reg.retry(snoozed, Snooze(HOUR)), reg.retry(retried)
    for id in {paused.id, *ids[::9]} - {done.id}:
        reg.pause(id)
    statuses = (None, "scheduled", "overdue", ["paused", "running"])
    for status, queue, text, owner in product(statuses, (None, "a"), (None, "TEA"), (None, "ann")):
        expected = [
            rec
            for rec in reg.list(status=status, created_by=owner)
            if queue in (None, rec.queue) and text in (None, rec.prompt.upper())
        ]
        filters = {"status": status, "queue": queue, "text": text, "created_by": owner}
        assert in_pages(reg, "created", **filters) == [rec.id for rec in expected]
        assert [*chain(*in_stretches(reg, limit=7, **filters))] == [rec.id for rec in reversed(expected)]
        assert in_pages(reg, "next", **filters) == [rec.id for rec in sorted(expected, key=lambda r: r.scheduled_at)]
    assert done.id in in_pages(reg, "created", status="all", queue=done.queue, text=done.prompt)


def test_a_page_goes_on_from_where_its_last_schedule_was(front, reg):
    reg.create_many({"prompt": str(after), "after": after} for after in (3, 1, 2))
    (first,) = reg.list(order="next", limit=1)
    reg.update(first.id, after=10)
    assert prompts(reg.list(order="next", after_id=first.id, after_time=first.scheduled_at)) == ["2", "3", "1"]
    assert prompts(reg.list(order="next", after_time=t(3))) == ["3", "1"]


def test_text_is_found_in_any_letter_case_and_stays_text(reg):
    pangram = "Съешь же ещё этих мягких французских булок, да выпей чаю"
    reg.create_many({"prompt": each, "after": 1} for each in ("Café Été", "100%_!", "ΟΔΌΣ", "it's $now {0}", pangram))
    reg.create("plain", after=1, key="Trial:Ann")
    for text, prompt in {
        " cafÉ éTÉ ": "Café Été",
        "trial:a": "plain",
        "%": "100%_!",
        "_": "100%_!",
        "!": "100%_!",
        "οδός": "ΟΔΌΣ",
        "'s $NOW {0}": "it's $now {0}",
        pangram.swapcase(): pangram,
    }.items():
        assert prompts(reg.list(text=text)) == [prompt], text
    assert reg.list(text="cafe") == [] and reg.list(text=" ") == reg.list()


def test_a_search_looks_only_so_far_and_says_where_it_stopped(front, reg, monkeypatch):
    monkeypatch.setattr(search, "_STRETCH", 4)
    reg.create_many({"prompt": "hay" if n % 9 else "needle", "after": 0 if n == 1 else 9} for n in range(10))
    reg.sweep()
    assert reg.search("needle").stopped_at == "sch-7"
    assert in_stretches(reg, "NEEDLE") == [["sch-10"], [], ["sch-1"]]
    assert in_stretches(reg, status="dispatched") == [[], [], ["sch-2"]]
    assert in_stretches(reg, status="all", limit=3, text="a") == [
        ["sch-9", "sch-8", "sch-7"],
        ["sch-6", "sch-5", "sch-4"],
        ["sch-3", "sch-2"],
    ]
    with refused("invalid_rule", "before_id must be an id"):
        reg.search(before_id="needle")


def test_a_search_begins_with_an_id_or_a_key_however_old_and_gives_each_once(reg, monkeypatch):
    monkeypatch.setattr(search, "_STRETCH", 4)
    reg.delete(reg.create("p", after=9, key="order:1").id)
    reg.create_many({"prompt": "p", "after": 9, "key": key} for key in ("order:1", "order:12", "an order:1", "order:2"))
    reg.create_many({"prompt": "hay", "after": 9} for _ in range(6))
    assert in_stretches(reg, "order:1", status="all") == [["sch-2", "sch-1", "sch-3"], ["sch-4"], []]
    assert in_stretches(reg, "order:1")[0] == ["sch-2", "sch-3"]
    assert in_stretches(reg, "sch-3")[0] == ["sch-3"]
    for narrower in ({"queue": "other"}, {"created_by": "ann"}, {"status": "running"}):
        assert not any(in_stretches(reg, "order:1", **narrower))


def test_an_order_that_cannot_be_kept_is_refused(reg):
    for given, mentioning in (
        ({"order": "soonest"}, "'created' or 'next'"),
        ({"order": "next", "status": "all"}, "no next time"),
        ({"order": "next", "after_id": "sch-1"}, "after_time"),
        ({"after_time": t(0)}, "order='next'"),
    ):
        with refused("invalid_rule", mentioning):
            reg.list(**given)

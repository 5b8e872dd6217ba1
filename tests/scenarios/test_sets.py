"""`apply` makes a named set match a list, and `requeue` says when a key starts again."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from schedule_core import Change, JobSpec
from tests.scenarios.kit import DAY, HOUR, kinds, prompts, refused, t

BACKUP = {"key": "backup", "prompt": "back up", "cron": "0 2 * * *", "time_zone": "UTC"}
REPORT = {"key": "report", "prompt": "report", "every": "1h", "payload": {"a": 1, "b": 2}}
ONCE = {"key": "once", "prompt": "once", "after": 60}


def test_a_set_says_what_it_adds_changes_and_removes_and_a_dry_run_only_says(reg, front):
    assert reg.apply("ops", [BACKUP, REPORT]) == [Change("add", "backup", "sch-1"), Change("add", "report", "sch-2")]
    log = reg.events()
    assert reg.apply("ops", [{**REPORT, "payload": {"b": 2, "a": 1}, "every": 3600}, BACKUP]) == []

    edited = [{**BACKUP, "cron": "0 3 * * *", "job": JobSpec("shell", "true"), "max_attempts": 2}, ONCE]
    change = Change("change", "backup", "sch-1", ("cron", "job", "max_attempts"))
    remove = Change("remove", "report", "sch-2")
    assert reg.apply("ops", edited, dry_run=True) == [change, Change("add", "once", None), remove]
    assert reg.events() == log
    assert reg.apply("ops", edited) == [change, Change("add", "once", reg.get("once").id), remove]
    assert [(rec.key, rec.scheduled_at) for rec in reg.list()] == [("backup", t(3 * HOUR)), ("once", t(60))]


def test_a_set_touches_only_its_own_and_refuses_the_keys_of_others(reg):
    reg.create("mine", after=60, key="once")
    reg.apply("other", [REPORT])
    log = reg.events()
    for dry_run in (True, False):
        with refused("invalid_rule", "key 'once': it belongs to sch-1, which this set did not make"):
            reg.apply("ops", [BACKUP, ONCE], dry_run=dry_run)
        with refused("invalid_rule", "from the set 'other'"):
            reg.apply("ops", [BACKUP, REPORT], dry_run=dry_run)
    assert reg.apply("ops", []) == [] and reg.events() == log


@pytest.mark.parametrize("rule", [{"after": 60}, {"at": t(60)}, {"every": 600, "until": t(700)}])
def test_what_has_finished_is_not_made_again_even_after_a_prune(reg, host, clock, rule):
    item = {"key": "once", "prompt": "once", **rule}
    reg.apply("ops", [item])
    clock.run(reg, DAY)
    assert reg.apply("ops", [item]) == [] and reg.prune(0) == 1
    assert reg.apply("ops", [item]) == reg.apply("ops", [{**item, "prompt": "reworded"}]) == []
    assert [change.action for change in reg.apply("ops", [{**ONCE, "after": 90}])] == ["add"]
    clock.run(reg, DAY)
    assert len(host.runs) == 2 and reg.apply("ops", []) == []


def test_applying_undoes_edits_and_deletions_but_keeps_a_pause(reg):
    reg.apply("ops", [BACKUP, REPORT])
    reg.pause("backup")
    reg.update("backup", key="renamed", prompt="edited")
    reg.delete("report")
    changes = reg.apply("ops", [BACKUP, REPORT])
    assert changes == [Change("change", "backup", "sch-1", ("prompt", "key")), Change("add", "report", "sch-3")]
    assert reg.get("backup").status == "paused"


def test_a_bad_item_is_named_and_nothing_changes(reg):
    reg.apply("ops", [BACKUP])
    for items, code, words in [
        ([REPORT, REPORT], "invalid_rule", "key 'report': two schedules"),
        ([REPORT, {"prompt": "x", "after": 1}], "invalid_rule", "item 1: it needs a key"),
        ([{**REPORT, "evry": 1}], "invalid_rule", "key 'report': unknown argument 'evry'"),
        ([REPORT, {"key": "old", "prompt": "x", "at": t(-1)}], "not_future", "key 'old'"),
        (["backup"], "invalid_rule", "item 0"),
        (BACKUP, "invalid_rule", "a list of dicts"),
    ]:
        with refused(code, words):
            reg.apply("ops", items)
    assert kinds(reg) == ["create"]


def test_of_lists_that_are_applied_at_once_one_stands_whole(worker):
    lists = [[{**ONCE, "key": f"{n}-{i}", "prompt": str(n)} for i in range(5)] for n in range(4)]
    registries = [worker() for _ in lists]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda reg, items: reg.apply("ops", items), registries, lists))
    assert prompts(registries[0].list()) in [[str(n)] * 5 for n in range(4)]


@pytest.mark.parametrize(("requeue", "due"), [("if_changed", 60), ("if_running", 60), ("always", 100)])
def test_only_always_moves_a_key_that_is_waiting(reg, clock, requeue, due):
    reg.create(**ONCE)
    clock.advance(40)
    assert reg.create(**ONCE, requeue=requeue).scheduled_at == t(due)


@pytest.mark.parametrize(("requeue", "later"), [("if_changed", []), ("if_running", [120]), ("always", [130])])
def test_the_same_key_during_its_run_brings_one_more_run_if_asked(reg, host, clock, requeue, later):
    def twice(rec):
        reg.create(**ONCE, requeue=requeue)
        clock.advance(10)
        reg.create(**ONCE, requeue=requeue)

    host.answers = [twice]
    reg.create(**ONCE)
    clock.run(reg, HOUR)
    assert host.occurrences == [t(60), *map(t, later)]


def test_requeue_leaves_a_recurring_schedule_alone_and_takes_only_its_own_words(reg, clock):
    reg.create(**REPORT)
    clock.advance(40)
    assert reg.create(**REPORT, requeue="always").scheduled_at == t(HOUR)
    with refused("invalid_rule", "if_running"):
        reg.create(**ONCE, requeue=True)

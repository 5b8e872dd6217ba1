"""What a scrape gives, and what the real promtool makes of it and of the alert rules."""

import json
import re
import shutil
import subprocess
from importlib.resources import files

import pytest
from prometheus_client.parser import text_string_to_metric_families

from schedule_core import GiveUp
from schedule_core.web import metrics
from tests.rigs.docs import ROOT, blocks

RULES = files("schedule_core.web") / "alerts.yml"


def scrape(web):
    families = text_string_to_metric_families(web.get("/metrics").body)
    samples = (sample for family in families for sample in family.samples)
    return {(each.name.removeprefix("schedule_core_"), *each.labels.values()): each.value for each in samples}


def test_a_scrape_covers_the_store_and_pruning_lowers_no_counter(db, registries, clock, site):
    def execute(rec):
        clock.advance(2)
        if rec.prompt == "bad":
            raise GiveUp("no")

    reg, odd = registries(db, executor=execute, now=clock, autostart=False), 'a "b" \\ é'
    reg.create_many({"prompt": "waits", "after": 0, "queue": odd} for _ in range(3))
    for prompt in ("good", "good", "bad"):
        reg.create(prompt, after=0)
        clock.advance(20)
        reg.sweep()
    web = site(reg)
    before = scrape(web)
    expected = {
        ("queue_waiting", odd): 3,
        ("queue_oldest_wait_seconds", odd): 66,
        ("queue_workers", odd): 0,
        ("problems", "no_worker"): 1,
        ("problems", "failing"): 1,
        ("problems", "late"): 0,
        ("runs_total", "done"): 2,
        ("runs_total", "failed"): 1,
        ("runs_total", "lost"): 0,
        ("run_lateness_seconds_bucket", "10.0"): 0,
        ("run_lateness_seconds_bucket", "30.0"): 3,
        ("run_duration_seconds_sum",): 6,
    }
    assert {key: before[key] for key in expected} == expected
    assert reg.prune(0) == 3
    assert {key: value for key, value in before.items() if key[0].startswith("run")}.items() <= scrape(web).items()


def test_labels_are_bounded_however_many_queues_there_are(path, registries, site):
    reg = registries(path)
    reg.create_many({"prompt": "work", "after": 0, "queue": f"q{n}"} for n in range(300))
    reg.create_many({"prompt": "work", "after": 0, "queue": "q1"} for _ in range(1200))
    reg.set_queue("q0", on_demand=True)
    waiting = {key[1]: value for key, value in scrape(site(path)).items() if key[0] == "queue_waiting"}
    assert (len(waiting), sum(waiting.values()), waiting["(on demand)"], waiting["(other)"]) == (102, 1500, 1, 199)


def test_the_deep_queues_share_how_far_a_scrape_counts(path, registries, site, monkeypatch):
    monkeypatch.setattr(metrics, "_FEW", 3)
    monkeypatch.setattr(metrics, "_COUNTED", 12)
    reg, web = registries(path), site(path)
    reg.create_many({"prompt": "work", "after": 0, "queue": queue} for queue in "a" * 10 + "bb")
    assert scrape(web)["queue_waiting", "a"] == 10
    reg.create_many([{"prompt": "work", "after": 600, "queue": "c"}] * 10)
    assert [scrape(web)["queue_waiting", queue] for queue in "abc"] == [6, 2, 0]


def promtool(*arguments, **options):
    if shutil.which("promtool") is None:
        pytest.skip("promtool is not installed")
    done = subprocess.run(["promtool", *arguments], capture_output=True, text=True, timeout=120, **options)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.slow
def test_promtool_accepts_a_scrape_and_the_rules_name_only_what_is_in_it(path, registries, site):
    registries(path).create("work", after=0)
    text = site(path).get("/metrics").body
    promtool("check", "metrics", input=text)
    promtool("check", "rules", RULES)
    for name, label, values in re.findall(r'(schedule_core_\w+)\{(\w+)[=!~]+"(.*?)"', RULES.read_text()):
        assert all(f'{name}{{{label}="{value}"}}' in text for value in values.split("|"))


@pytest.mark.slow
def test_promtool_accepts_the_scrape_configuration_in_the_docs(tmp_path):
    (configuration,) = blocks(ROOT / "docs/dashboard.md", "yaml")
    (tmp_path / "prometheus.yml").write_text(configuration)
    promtool("check", "config", "--syntax-only", tmp_path / "prometheus.yml")


@pytest.mark.slow
def test_each_alert_fires_for_its_own_cause_alone(tmp_path):
    steady, runs, problems = "1+0x40", "schedule_core_runs_total", "schedule_core_problems"
    well = {("up", ""): steady, (runs, 'outcome="done"'): "0+10x40", (runs, 'outcome="retry"'): "0+1x40"}
    well[problems, 'code="late"'] = "0+0x27 1 1 0+0x10"  # a short wait
    cases = [
        (None, well),
        (None, well | {(runs, 'outcome="done"'): steady, (runs, 'outcome="retry"'): "0+0x15 1+0x25"}),
        ("Unreachable", {("up", ""): "0+0x40"}),
        ("Unreachable", {}),
        ("NoWorker", well | {(problems, 'code="no_worker"'): steady}),
        ("Late", well | {(problems, 'code="late"'): steady}),
        ("Problem", well | {(problems, 'code="stuck"'): steady}),
        ("ManyFailures", well | {(runs, 'outcome="lost"'): "0+5x40"}),
    ]
    tests = [
        {
            "interval": "1m",
            "input_series": [
                {"series": f'{name}{{job="schedule-core",instance="{instance}",{label}}}', "values": values}
                for (name, label), values in series.items()
                for instance in "ab"
            ],
            "promql_expr_test": [
                {
                    "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
                    "eval_time": "30m",
                    "exp_samples": [{"labels": f'{{alertname="ScheduleCore{alert}"}}', "value": 1}] if alert else [],
                }
            ],
        }
        for alert, series in cases
    ]
    (tmp_path / "cases.yml").write_text(json.dumps({"rule_files": [str(RULES)], "tests": tests}))
    promtool("test", "rules", tmp_path / "cases.yml")

"""A password is hidden before its text is cut, wherever that is."""

import pytest

from schedule_core import Done, GiveUp, InputError, hide_passwords, preview
from schedule_core._model.outcomes import MAX_TEXT, storable

SECRET = "QZ" * 10
LEAKS = [
    f"postgresql://ann:{SECRET}@db/shop",
    f"redis://:{SECRET}@cache",
    f"PGPASSWORD={SECRET}",
    f"dump --password {SECRET}",
    f"password = 'a {SECRET}'",
    f"{{'token': '{SECRET}'}}",
    f'{{"api_key":"a \\"b\\", {SECRET}"}}',
]


def shows(text):
    return "QZ" in text or "ZQ" in text


@pytest.mark.parametrize("password", ["s3cret", "s3@cr/et", "s3 cret", "12/s3", "s3:'x", "s3" * 1000])
def test_a_password_is_hidden_however_it_is_misspelt(password):
    for text in (f"(postgresql://u:{password}@h/d)", f"postgres+psycopg:/:{password}@h", "postgres://h?password=s3"):
        assert "s3" not in hide_passwords(text) + hide_passwords(text, 22)


def test_other_text_stays_as_it_is():
    for text in ('cannot use postgresql://db:5432/app: no role "me@example"', "http://db:5432/x and http://[::1]/"):
        assert hide_passwords(text) == text
    assert hide_passwords("a redis://ann:b@c {'token': 'd', 'e': 1}") == "a redis://ann:***@c {'token': '***', 'e': 1}"
    assert hide_passwords(plain := "a password is needed: psql --password -h db") == plain
    assert hide_passwords("('password=***').") == "('password=***')."
    assert [hide_passwords("abcd", limit) for limit in (3, 4)] == ["abc…", "abcd"]


@pytest.mark.parametrize("leak", LEAKS)
def test_no_cut_uncovers_a_password(leak):
    for place in range(len(leak)):
        assert not shows(hide_passwords(f"{leak} and more", place))
        assert not shows(storable(f"{leak} ".ljust(MAX_TEXT + place, "y"), keep_start=False))
        assert not shows(storable(f"{leak} ".rjust(MAX_TEXT // 2 + place) + "y" * MAX_TEXT))
        for value in (text := f"{leak} ".rjust(58 + place) + "y" * 200), [text]:
            with pytest.raises(InputError) as refused:
                preview(1, after=value)
            assert not shows(str(refused.value))


def test_no_password_is_quoted_from_a_value_of_the_wrong_type():
    for value in ({"password": SECRET}, LEAKS[0].rjust(80).encode() + b"y" * 100):
        with pytest.raises(InputError, match=r"\*\*\*") as refused:
            preview(1, after=value)
        assert not shows(str(refused.value))


def test_no_password_is_logged_or_kept_with_a_run_or_told_as_a_problem(db, registries, caplog):
    def run(rec):
        if rec.payload == "done":
            return Done(output=rec.prompt)
        raise GiveUp(rec.prompt) if rec.payload == "give up" else OSError(rec.prompt)

    reg = registries(db, executor=run, autostart=False)
    made = [
        reg.create(f"{'x' * 30} {LEAKS[0]} {'y' * 100}", after=0, max_attempts=1, payload=payload)
        for payload in ("done", "give up", "raise")
    ]
    reg.sweep()
    problems = [problem.message for problem in reg.health()]
    kept = [f"{run.error} {run.traceback} {run.output}" for run in reg.runs()]
    assert (len(problems), len(kept)) == (2, 3)
    for text in (*problems, *kept, caplog.text, repr(made[0])):
        assert "ann:***" in text and not shows(text)

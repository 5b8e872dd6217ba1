"""The decision behind declarations, through any deploys, rollbacks and restarts, in any order."""

from hypothesis import given, settings
from hypothesis import strategies as st

from schedule_core._model.agreement import Declaration, Stored, decide


@st.composite
def releases(draw):
    """Each release has some of three jobs, each in some version. From one release on, job `a` has the key `a2`."""
    jobs = draw(st.lists(st.dictionaries(st.sampled_from("abc"), st.sampled_from("12")), min_size=2, max_size=4))
    renamed_from, found = draw(st.integers(1, 4)), []
    for number, versions in enumerate(jobs):
        keys = {job: "a2" if job == "a" and number >= renamed_from else job for job in versions}
        digests = {keys[job]: f"{keys[job]}/{version}" for job, version in versions.items()}
        found.append(Declaration("shop", digests, {"a2": ["a"]} if "a2" in digests else {}, {}, {}, []))
    return found


def versions(live, job):
    return {digest for code in live for key, digest in code.digests.items() if key.startswith(job)}


def look(own, live, store):
    stranger = Declaration("another", {"a": "?", "b": "?", "c": "?"}, {}, {}, {}, [])
    steps = decide(own, [*live, stranger], store)
    for action, key, id in steps:
        names = {key, *own.aliases.get(key, ())}
        if action == "add":
            store.append(Stored(len(store), key, names, own.digests[key], False))
            continue
        row = store[id]
        wanted = versions(live, row.key[0])
        if action == "change":
            assert wanted == {own.digests[key]}, "a change needs agreement"
            store[id] = row._replace(key=key, known_as=row.known_as | names, digest=own.digests[key])
        else:
            assert bool(wanted) == (action == "declare"), "the mark says whether any live worker declares it"
            store[id] = row._replace(undeclared=action == "undeclare")
    assert len({row.key[0] for row in store}) == len(store), "a job is stored once, whatever it is called"
    return steps


@settings(max_examples=200, deadline=None)
@given(releases(), st.lists(st.tuples(st.sampled_from(["start", "stop", "look"]), st.integers(0, 11)), max_size=30))
def test_the_store_comes_to_rest_at_what_the_live_workers_declare(codes, history):
    live, store = [], []
    for action, which in history:
        if action == "start":
            live.append(codes[which % len(codes)])
        elif live and action == "stop":
            live.pop(which % len(live))
        elif live:
            look(live[which % len(live)], live, store)
    live = live or codes[-1:]
    for own in live:
        look(own, live, store)
    assert not any(look(own, live, store) for own in live)
    running = {row.key[0]: row.digest for row in store if not row.undeclared}
    for job in "abc":
        wanted = versions(live, job)
        assert (job in running) == bool(wanted)
        assert len(wanted) != 1 or {running[job]} == wanted

"""Runs one check: first on the real code, which must pass, and then on each mutant that could fail it."""

import json
import os
import pickle
import signal
import sys
import tempfile
import time
import traceback
from collections import defaultdict

PATIENCE = 600  # seconds, after which a check that only waits is ended. That is no kill: the machine may be busy.


class ControlFailed(Exception):
    pass


def kills(check, mutants, by_value):
    """Yields each mutant's name with what the check said of it, which is None if it passed."""

    def control(folder):
        screen, began = Screen(mutants, by_value), time.process_time()
        check(folder)
        return sorted(screen.suspects), time.process_time() - began

    def planted(folder):
        mutant.plant()
        check(folder)

    failure, result = _apart(control, seconds=0, patience=0)
    if result is None:
        raise ControlFailed(failure)
    suspects, cost = result
    for mutant in mutants:
        failure = _apart(planted, 2 + 10 * cost, PATIENCE)[0] if mutant.name in suspects else None
        yield mutant.name, failure and failure.strip()


def _apart(work, seconds, patience):
    """Returns its failure and its result. It has a process of its own, and so many seconds of CPU time."""
    with tempfile.TemporaryDirectory(dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None) as folder:
        reader, writer = os.pipe()
        if (child := os.fork()) == 0:
            try:
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                signal.alarm(patience)
                signal.setitimer(signal.ITIMER_PROF, seconds)
                with open(writer, "w") as pipe:
                    try:
                        json.dump((None, work(folder)), pipe)
                    except Exception as error:
                        json.dump((traceback.format_exception_only(error)[0][:300], None), pipe)
            finally:
                os._exit(0)
        os.close(writer)
        with open(reader) as pipe:
            said = pipe.read()
        ended_by = -os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return json.loads(said) if said else ("it never ends" if ended_by == signal.SIGPROF else None, None)


class Screen:
    """Watches the real code, and finds the mutants that are worth a run: those whose function is called.

    With `by_value`, each is also tried on a copy of each call's arguments. One that always does to them what the real
    function does, and returns the same, would pass the check as the real code does.
    """

    def __init__(self, mutants, by_value):
        self.suspects, self._by_value, self._trying = set(), by_value, False
        signal.signal(signal.SIGVTALRM, _too_long)
        groups = defaultdict(list)
        for mutant in mutants:
            groups[mutant.original()].append(mutant)
        watched = {id(original): self._watched(original, group) for original, group in groups.items()}
        homes = [module for name, module in sys.modules.items() if name.startswith("schedule_")]
        for home in homes + [value for module in homes for value in vars(module).values() if isinstance(value, type)]:
            for name, value in list(vars(home).items()):
                if id(value) in watched:
                    setattr(home, name, watched[id(value)])

    def _watched(self, original, mutants):
        left, seen = {mutant.name: self._by_value and mutant.compiled() for mutant in mutants}, set()

        def watched(*args, **kwargs):
            if left and not self._trying:
                differing = set(left)
                if self._by_value:
                    call = pickle.dumps((args, kwargs))
                    real = call in seen or self._try(original, call)
                    differing = [] if call in seen else [name for name in left if self._try(left[name], call) != real]
                    seen.add(call)
                for name in differing:
                    self.suspects.add(name)
                    del left[name]
            return original(*args, **kwargs)

        return watched

    def _try(self, function, call):
        args, kwargs = pickle.loads(call)
        self._trying = True
        signal.setitimer(signal.ITIMER_VIRTUAL, 1)
        try:
            return repr((function(*args, **kwargs), args))
        except Exception as error:
            return repr((error, args))
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            self._trying = False


def _too_long(*_):
    raise TimeoutError

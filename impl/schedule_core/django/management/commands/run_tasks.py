from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.core.management.base import BaseCommand, CommandError, CommandParser
from django.db import close_old_connections, connections
from django.tasks import DEFAULT_TASK_BACKEND_ALIAS, task_backends

from .... import ScheduleError, parse_duration
from ...backend import Backend
from ...worker import Worker


class Command(BaseCommand):
    help = "Runs enqueued and recurring tasks, until SIGINT or SIGTERM."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--backend", default=DEFAULT_TASK_BACKEND_ALIAS, help="Its alias in TASKS.")
        parser.add_argument("--queue", action="append", help="Only this queue. It can be repeated.")
        parser.add_argument("--concurrency", type=int, default=8, help="How many tasks run at once. Default: 8.")
        parser.add_argument("--lease", default="60s", help="How long a dead worker keeps its tasks. Default: 60s.")
        parser.add_argument("--drain", default="10s", help="How long a shutdown waits for tasks. Default: 10s.")
        parser.add_argument("--once", action="store_true", help="Run what is due now, one at a time, and exit.")

    def handle(self, *args: Any, **options: Any) -> None:
        try:
            self._work(**options)
        except (ScheduleError, ImproperlyConfigured) as error:
            raise CommandError("\n".join([str(error), *getattr(error, "__notes__", ())])) from error

    def _work(self, *, backend: str, queue: list[str] | str | None, once: bool, drain: str, **options: Any) -> None:
        ours = task_backends[backend]
        if not isinstance(ours, Backend):
            raise CommandError(f'TASKS["{backend}"]["BACKEND"] is not "schedule_core.django.Backend"')
        queues = sorted({queue} if isinstance(queue, str) else set(queue or ours.queues))
        if not queues:
            raise CommandError("QUEUES is empty, which allows any queue: name those to serve with --queue")
        for name in set(queues) - ours.queues if ours.queues else ():
            raise CommandError(f"{name!r} is not in the backend's QUEUES: {', '.join(sorted(ours.queues))}")
        if not connections[ours.settings.database].get_autocommit():
            raise CommandError("a worker cannot see into an open transaction: in a test, use TransactionTestCase")
        patience = parse_duration(str(drain))
        worker = Worker(ours, queues, concurrency=options["concurrency"], lease=options["lease"])
        with worker.registry as registry:
            if once:
                registry.sweep()
                return
            close_old_connections()  # this thread needs none from here on
            if options["verbosity"]:
                self.stdout.write(f"Running the tasks of {', '.join(queues)}. Stop with Ctrl-C.")
                self.stdout.flush()
            registry.run_forever(patience)

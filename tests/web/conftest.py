from contextlib import ExitStack

import pytest

from schedule_core.web import dashboard

from .serving import serving


@pytest.fixture
def site():
    """Serves a dashboard of the given store, which lets everyone in unless told otherwise. Returns a client."""
    with ExitStack() as stack:
        yield lambda db, **options: stack.enter_context(
            serving(dashboard(db, **{"authorize": lambda request: True} | options))
        )

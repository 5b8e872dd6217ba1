"""The proofs of single steps, which are quick."""

import pytest

from . import laws
from .prove import proofs_in, require

pytestmark = pytest.mark.timeout(1800)  # a busy machine must not fail a proof


def test_there_are_laws_enough():
    assert len(proofs_in(laws)) >= 15


@pytest.mark.parametrize("half", [0, 1])
def test_each_law_is_confirmed_over_all_paths(half, reached):
    reached("laws confirmed over all paths", len(require("proved", laws, proofs_in(laws)[half::2])))

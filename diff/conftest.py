import pytest

pytest.register_assert_rewrite("diff.editor", "diff.pair", "diff.shadow")  # so that a failure shows both sides

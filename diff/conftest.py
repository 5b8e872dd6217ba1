import pytest

# So that a failure shows both sides.
pytest.register_assert_rewrite("diff.books", "diff.editor", "diff.pair", "diff.shadow")

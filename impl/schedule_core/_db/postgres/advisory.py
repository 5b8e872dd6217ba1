"""The names of our advisory locks. Their top 16 bits are a tag, which sets them apart from the application's."""

MIGRATION = 19998 << 48  # plus a number for the schema
WHOLE_STORE = 19999 << 48
FIRST_MARK_TAG = 20000  # see `horizon`

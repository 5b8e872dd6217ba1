"""There are none, but Django sends `post_migrate` only for an app that has this module."""

"""It is in no installed app."""

from django.tasks import task


@task
def stray():
    return "found"

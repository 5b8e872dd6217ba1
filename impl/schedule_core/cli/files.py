"""Reading a text file that a person has saved."""

import re
from typing import BinaryIO

import click

MAX_BYTES = 10_000_000


def refusal(file_name: str, line: int | None, cause: str) -> click.UsageError:
    return click.UsageError(f"{file_name}{'' if line is None else f', line {line}'}: {cause}")


def read_text(file: BinaryIO) -> str:
    """Without a byte-order mark, and with every line ending in a plain newline."""
    data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise refusal(file.name, None, "it is over 10 MB: is this the right file?")
    text = re.sub("\r\n?", "\n", data.decode("utf-8-sig", "surrogateescape"))
    if bad := re.search("[\0\udc80-\udcff]", text):
        raise refusal(file.name, text.count("\n", 0, bad.start()) + 1, "this is not UTF-8 text: save the file as UTF-8")
    return text.removesuffix("\n") + "\n"

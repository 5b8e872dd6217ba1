"""Hiding passwords in text. It comes before any cut, which could take away what shows a password to be one."""

import re

REACH = 4000  # characters past a cut that are enough to know a password by

# In each form, the one group is the password. They take in too much rather than too little.
_FORMS = [
    re.compile(form, re.IGNORECASE | re.MULTILINE)
    for form in (
        r"://[^\s:/@[]{0,200}:([^\s/]{1,3000})@",
        # The store's own URL, however it is mistyped. A host's port is passed over.
        r"postgres[\w+]{0,20}:/*[^\s:/]{0,200}:(?!\d+/[^\s@]{0,200}\s)(\S{1,3000}|\S[^@\n]{0,200})@",
        r"""(?:password[ \t]*=[ \t]*+|--password[ \t]++(?!-))(?!=|\*\*\*)((?:'[^'\n]*'|"[^"\n]*"|[^\s&])[^\s&]*)""",
        r"""(?:password|passwd|secret|token|api_?key)\\?["']: *\\?["']((?:\\.?+|[^\\\n])*?)(?=["'][,}\s]|["']?$)""",
    )
]


def hide_passwords(text: str, limit: int | None = None) -> str:
    """Put `***` for a password in a URL, after `password=` or `--password`, or in a JSON field like `token`.

    Text that is longer than `limit` is also cut there, and then ends in `…`.
    """
    cut = len(text) if limit is None else limit
    parts, done = [], 0
    for start, end in sorted(found.span(1) for form in _FORMS for found in form.finditer(text, 0, cut + REACH)):
        if start >= cut:
            break
        if start >= done:  # else it overlaps the one before
            parts += [text[done:start], "***"]
        done = max(done, end)
    return "".join([*parts, text[done:cut]]) + "…" * (cut < len(text))

"""Redact camera credentials from logs and files."""

import re
from collections.abc import Iterator
from itertools import groupby
from urllib.parse import quote, unquote

_MASK = "***"
# The last group of each pattern is a secret.
_SECRET_PATTERNS = (
    # Match up to the last @, because users leave @, / and spaces in passwords unescaped.
    re.compile(r"(?<=/)([^\s/:]*:(?!//)(?:(?! ! |://).)*)(?=@)"),
    re.compile(r"://([^\s/]+)(?=@)"),  # A bare token, or a user name.
    re.compile(r"(?<!\S)([^\s/:]+:(?!//)\S+)(?=@)"),  # A URL whose scheme was omitted.
    re.compile(
        r"(?:pass(?:word|wd|phrase)?|pwd|-pw|user(?:-id|name)?|token|secret|key)="
        r"""("[^"]*"|'[^']*'|[^\s&;]+)""",
        re.IGNORECASE,
    ),
)
# A mistyped URL may have no scheme, so a query also starts at any "?name=".
_QUERY = re.compile(r"://[^\s?#]*[?#](\S+)|\?(\w{1,64}=\S*)")
_QUERY_VALUE = re.compile(r"(?:^|&)(?:[\w.-]{1,24}=(?![=&]|$))?([^&]*)")
_REDACTED_VALUE = re.compile(r"""\*\*\*[.,:;)'"]*""")


def _find_secret_spans(text: str) -> Iterator[tuple[int, int]]:
    for pattern in _SECRET_PATTERNS:
        yield from (match.span(1) for match in pattern.finditer(text))
    for query in _QUERY.finditer(text):
        group = query.lastindex or 0
        for value in _QUERY_VALUE.finditer(query[group]):
            if not _REDACTED_VALUE.fullmatch(value[1]):  # Keep a message's punctuation.
                yield query.start(group) + value.start(1), query.start(group) + value.end(1)


def redact(text: str) -> str:
    """Replace the user info and query values of URLs, and passwords in pipelines, with ***."""
    # Spans are found in the original text, because a password may contain ? and a query @.
    is_secret = bytearray(len(text))
    for start, end in _find_secret_spans(text):
        is_secret[start:end] = b"\1" * (end - start)
    return "".join(
        _MASK if is_masked else "".join(character for character, _ in run)
        for is_masked, run in groupby(zip(text, is_secret, strict=True), lambda item: item[1])
    )


def redact_message(message: str, source: str) -> str:
    """Redact a library's message about `source`, including partial and re-encoded secrets."""
    secrets = [source[start:end].strip("\"'") for start, end in _find_secret_spans(source)]
    secrets += [secret.partition(":")[2] for secret in secrets]
    variants = {
        variant for secret in secrets for variant in (secret, unquote(secret), quote(secret, ""))
    }
    variants |= {fragment for secret in secrets for fragment in re.split(r"[@/:?#\s]", secret)}
    message = redact(message)
    for variant in sorted(filter(None, variants), key=len, reverse=True):
        message = re.sub(rf"(?<!\w){re.escape(variant)}(?!\w)", _MASK, message)
    return message

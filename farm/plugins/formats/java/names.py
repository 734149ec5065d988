"""Spells the user's names as Java and Kotlin allow. The results are plain ASCII, and so are safe in C and XML too."""

from __future__ import annotations

import re
from collections.abc import Sequence

_JAVA = """
    _ abstract assert boolean break byte case catch char class const continue default do double else enum extends false
    final finally float for goto if implements import instanceof int interface long native new null package private
    protected public return short static strictfp super switch synchronized this throw throws transient true try void
    volatile while
"""
_KOTLIN = "as fun in is object typealias typeof val var when"


def _identifier(name: str, keywords: str) -> str:
    word = re.sub(r"\W|^(?=\d)", "_", name, flags=re.ASCII) or "_"
    return f"{word}_" if word in keywords.split() else word


def package_name(group: str, name: str) -> str:
    """Kotlin's keywords stay, since a group such as `in.acme` is usual. Only the platform may define `java.*`."""
    first, *others = (*group.split("."), name)
    return ".".join([_identifier(first, f"{_JAVA} java"), *(_identifier(word, _JAVA) for word in others)])


def class_name(name: str, taken: Sequence[str]) -> str:
    """Case is ignored, as some file systems do."""
    word = _identifier("".join(part[:1].upper() + part[1:] for part in re.split(r"[\W_]", name)), "")
    return f"{word}_" if word.lower() in map(str.lower, taken) else word


def member_names(names: Sequence[str]) -> dict[str, str]:
    """Gives each a different identifier. One that is legal already keeps its spelling."""
    spelled: dict[str, str] = {}
    for name in names:
        word = _identifier(name, f"{_JAVA} {_KOTLIN}")
        while word != name and word in (*names, *spelled.values()):
            word += "_"
        spelled[name] = word
    return spelled

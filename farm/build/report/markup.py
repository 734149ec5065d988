"""Small pieces of the page. All that comes from a user or a tool passes through `text`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from html import escape

_MOST_ITEMS = 12


def text(words: str, most: int = 200) -> str:
    """Escapes it, and drops its middle if it is long. A message has its place at one end and its cause at the other."""
    if len(words) > most:
        words = f"{words[: most // 2]} \N{HORIZONTAL ELLIPSIS} {words[-(most // 2) :]}"
    return escape(words)


def notes(messages: Iterable[str | None], style: str = "note") -> str:
    given = list(dict.fromkeys(filter(None, messages)))
    shown = [f'<p class="{style}">{text(message, 1000)}</p>' for message in given[:_MOST_ITEMS]]
    return "".join(shown) + more(len(given) - _MOST_ITEMS)


def more(count: int) -> str:
    return f'<p class="faint">And {count:,} more, in <a href="report.json">report.json</a>.</p>' if count > 0 else ""


def table(headings: Sequence[str], rows: Sequence[Sequence[str]], most: int = 40) -> str:
    """The cells are HTML already."""
    head = "".join(f"<th>{text(heading)}</th>" for heading in headings)
    body = "".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>" for row in rows[:most])
    return f'<div class="wide"><table><tr>{head}</tr>{body}</table></div>{more(len(rows) - most)}'


def section(title: str, body: str) -> str:
    """Both are HTML already. With no body there is no section."""
    return f"<section><h3>{title}</h3>{body}</section>" if body else ""


def extents(sides: Iterable[int]) -> str:
    return "\N{MULTIPLICATION SIGN}".join(map(str, sides)) or "scalar"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"

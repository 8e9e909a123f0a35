"""Text for people: names that cannot drive a terminal, and sizes."""

from __future__ import annotations

_SIZE_UNITS = ("B", "kB", "MB", "GB", "TB", "PB", "EB")
_ESCAPED_BYTES = range(0xDC80, 0xDD00)  # where surrogateescape keeps bytes that are not UTF-8


def _escape(character: str) -> str:
    if ord(character) in _ESCAPED_BYTES:
        return f"\\x{ord(character) & 0xFF:02x}"
    return repr(character)[1:-1]


def printable(text: str) -> str:
    """The text on one line, with control, invisible and undecodable characters escaped."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else _escape(c) for c in text)


def _scaled(number: float, units: tuple[str, ...]) -> str:
    """Three digits and a unit, each unit being a thousand of the one before."""
    step = 0
    while abs(number) >= 999.5 and step < len(units) - 1:
        number, step = number / 1000, step + 1
    decimals = 0 if step == 0 or abs(number) >= 99.95 else 1 if abs(number) >= 9.995 else 2
    return f"{number:.{decimals}f} {units[step]}".rstrip()


def human_bytes(count: float) -> str:
    """A size in powers of a thousand, such as "512 B" or "1.50 MB"."""
    return _scaled(count, _SIZE_UNITS)


def human_count(count: float) -> str:
    """A count such as "768" or "135 M"."""
    return _scaled(count, ("", "k", "M", "B", "T"))

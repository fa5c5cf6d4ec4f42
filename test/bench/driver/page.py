"""Markdown tables, and their places in docs/performance.md."""
import re
import sys

from measure import ROOT

PAGE = ROOT / "docs/performance.md"


def figure(value: float) -> str:
    """Three digits, and no exponent."""
    return f"{value:,.0f}" if abs(value) >= 99.5 else f"{value:#.3g}" if abs(value) >= 0.1 else f"{value:.3f}"


def table(head: list[str], rows: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in [head, ["---"] * len(head), *rows])


def publish(tables: dict[str, str]) -> None:
    text = PAGE.read_text()
    for name, content in tables.items():
        place = re.search(f"<!-- {name} -->\n(.*?)<!-- end -->", text, re.DOTALL)
        if place is None:
            sys.exit(f"{PAGE} has no place for the table {name}.")
        text = f"{text[:place.start(1)]}\n{content}\n{text[place.end(1):]}"
    PAGE.write_text(text)

"""The tables and headings that the commands print."""

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text


def table(*headings: str, right: tuple[int, ...] = ()) -> Table:
    shown = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, header_style="bold")
    for column, heading in enumerate(headings):
        shown.add_column(heading, justify="right" if column in right else "left", overflow="fold")
    return shown


def facts(rows: list[tuple[str, str | Text]]) -> Table:
    shown = Table.grid(padding=(0, 2))
    shown.add_column(style="dim")
    shown.add_column(overflow="fold")
    for row in rows:
        shown.add_row(*row)
    return shown


def section(out: Console, content: Table) -> None:
    out.print(Padding(content, (1, 0, 0, 2), expand=False))


def heading(out: Console, name: str, description: str) -> None:
    out.print(Text.assemble((name, "bold"), f"  {description}" if description else ""))

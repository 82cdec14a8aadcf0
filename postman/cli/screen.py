"""Output for people, through rich. Other people's text is never read as markup."""

import os

from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from postman.cli.call import on_terminal, write
from postman.text import visible


def show(*parts: RenderableType) -> None:
    """Lines fit the terminal, or 80 columns without one. Colour only on a terminal."""
    terminal = on_terminal()
    colour = terminal and not os.environ.get("NO_COLOR")
    console = Console(
        width=None if terminal else 80,
        force_terminal=colour,
        color_system="standard" if colour else None,
        markup=False,
        highlight=False,
        emoji=False,
    )
    with console.capture() as captured:
        for part in parts:
            console.print(part)
    write("".join(f"{line.rstrip()}\n" for line in captured.get().removesuffix("\n").split("\n")))


def text(words: object, style: str = "") -> Text:
    return Text(visible(str(words)), style)


def table(*headings: str) -> Table:
    """Rows stay on one line, and the last column gives way first."""
    grid = Table(box=None, pad_edge=False, header_style="dim", expand=True, padding=(0, 1))
    for heading in headings[:-1]:
        grid.add_column(heading, no_wrap=True, max_width=22)
    grid.add_column(headings[-1], no_wrap=True, ratio=1)
    return grid

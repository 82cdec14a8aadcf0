"""A table that is drawn again only when its rows change, and whose cursor stays on the same thing."""

from typing import ClassVar

from rich.text import Text
from textual.binding import Binding, BindingType
from textual.widgets import DataTable

from postman.cli.screen import text
from postman.cli.top.rows import Listing, Row

WIDEST = 30  # for every column but the last, which takes what is left


class Table(DataTable[Text]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("enter", "select_cursor", "read")]

    def __init__(self, id: str) -> None:
        super().__init__(id=id, cursor_type="row", cursor_foreground_priority="css")
        self.listing = Listing("", (), ())

    @property
    def chosen(self) -> Row | None:
        rows = self.listing.rows
        return rows[self.cursor_row] if 0 <= self.cursor_row < len(rows) else None

    def show(self, listing: Listing) -> None:
        if listing == self.listing:
            return
        same_list, chosen, place = listing.title == self.listing.title, self.chosen, self.cursor_row
        self.listing = listing
        self._fill()
        keys = [row.key for row in listing.rows]
        if chosen and chosen.key in keys:
            place = keys.index(chosen.key)
        self.move_cursor(row=place if same_list else 0)

    def on_resize(self) -> None:
        place = self.cursor_row
        self._fill()
        self.move_cursor(row=place)

    def _fill(self) -> None:
        rows = [[text(*cell) for cell in row.cells] for row in self.listing.rows]
        widths = self._widths(rows)
        scrolled = self.scroll_y
        self.clear(columns=True)
        for label, width in zip(self.listing.columns, widths, strict=True):
            self.add_column(label, width=width)
        for cells in rows:
            for cell, width in zip(cells, widths, strict=True):
                cell.truncate(width, overflow="ellipsis")
            self.add_row(*cells)
        self.scroll_y = self.scroll_target_y = scrolled

    def _widths(self, rows: list[list[Text]]) -> list[int]:
        if not self.listing.columns:
            return []
        widest = max(WIDEST, self.size.width // 3)
        widths = [
            min(widest, max([len(label), *(cells[number].cell_len for cells in rows)]))
            for number, label in enumerate(self.listing.columns[:-1])
        ]
        left = self.size.width - sum(widths) - 2 * len(self.listing.columns) - 1
        return [*widths, max(left, len(self.listing.columns[-1]))]

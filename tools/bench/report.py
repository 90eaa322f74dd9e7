"""Markdown, printed and saved line by line."""

from pathlib import Path


class Report:
    def __init__(self, path: Path) -> None:
        self.path = path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("")

    def line(self, text: str = "") -> None:
        print(text, flush=True)
        with self.path.open("a", encoding="utf-8") as file:
            print(text, file=file)

    def cells(self, *cells: str) -> None:
        self.line("| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |")

    def heading(self, *cells: str) -> None:
        self.line()
        self.cells(*cells)
        self.cells("---", *["---:"] * (len(cells) - 1))

"""Shows a graph as tables in a notebook."""

from collections.abc import Iterable, Mapping
from html import escape

from ._reports import Port


def tables(
    inputs: list[Port], outputs: list[Port], operators: Mapping[str, int], notes: list[str]
) -> str:
    ports = [_port_row("input", port) for port in inputs] + [
        _port_row("output", port) for port in outputs
    ]
    counts = sorted(operators.items(), key=lambda row: -row[1])
    return (
        _table(["", "Name", "Type", "Shape", "Scale", "Zero point"], ports)
        + _table(["TOSA operator", "Count"], counts)
        + "".join(f"<p>Note: {escape(note)}</p>" for note in notes)
    )


def _port_row(side: str, port: Port) -> list[object]:
    stored = port.quantization
    meaning = ["", ""] if stored is None else [f"{stored.scale:.7g}", stored.zero_point]
    return [side, port.name, port.dtype, list(port.shape), *meaning]


def _table(heads: list[str], rows: Iterable[Iterable[object]]) -> str:
    def row(tag: str, cells: Iterable[object]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(str(cell))}</{tag}>" for cell in cells) + "</tr>"

    return "<table>" + row("th", heads) + "".join(row("td", cells) for cells in rows) + "</table>"

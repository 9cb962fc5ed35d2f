"""The `tosalize` command."""

import contextlib
import sys
from pathlib import Path

from . import _native
from ._sources import Source, source_of


def main() -> int:
    return _native.command_line(sys.argv, _open)


def _open(path: Path, signature: str | None) -> Source:
    # Standard output may be carrying the graph, and exporters print there.
    with contextlib.redirect_stdout(sys.stderr):
        return source_of(path, signature=signature)


if __name__ == "__main__":
    sys.exit(main())

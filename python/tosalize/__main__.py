"""The `tosalize` command."""

import sys

from . import _native


def main() -> int:
    return _native.command_line(sys.argv)


if __name__ == "__main__":
    sys.exit(main())

"""Records the cases of one framework, which has to be installed.

In the folder tests: python -m recorded FRAMEWORK [FAMILY...]
"""

import argparse
import importlib
from collections import Counter
from pathlib import Path

from . import data

HERE = Path(__file__).parent
NO_FAMILIES = {"__init__", "operands", "recorder"}


def record(framework: str, family: str) -> None:
    module = importlib.import_module(f"{__package__}.{framework}.{family}")
    lines = []
    uses: Counter[str] = Counter()
    data.restart()
    for case in module.cases():
        uses[case.name] += 1
        if uses[case.name] > 1:
            case.name += f" ({uses[case.name]})"
        lines.append(case.as_json() + "\n")
        # So that a new case leaves the data of the others alone.
        data.restart()
    (HERE / framework / f"{family}.jsonl").write_text("".join(lines))
    print(f"{framework}/{family}: {len(lines)} cases")


def main() -> None:
    frameworks = sorted(path.parent.name for path in HERE.glob("*/recorder.py"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("framework", choices=frameworks)
    parser.add_argument("families", nargs="*", help="the default is all of them")
    arguments = parser.parse_args()
    scripts = {path.stem for path in (HERE / arguments.framework).glob("*.py")}
    for family in arguments.families or sorted(scripts - NO_FAMILIES):
        record(arguments.framework, family)


if __name__ == "__main__":
    main()

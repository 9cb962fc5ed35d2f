"""The Python of the README and of the package's page runs as it is written."""

import re
from pathlib import Path

import pytest
import tosalize


@pytest.mark.parametrize(
    ("page", "saved"), [("README.md", "model.tosa"), ("python.md", "lstm.tosa")]
)
def test_the_python_of_a_page_runs(page, saved):
    blocks = re.findall(r"^```python\n(.*?)^```", Path(page).read_text(), re.DOTALL | re.MULTILINE)
    exec("".join(blocks), {})
    assert tosalize.verify(saved).legal

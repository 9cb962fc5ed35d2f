# Source this from the repository's root. It installs the pinned tools into .venv and activates it.
python3 -m venv .venv
source .venv/bin/activate
pip install --quiet --no-warn-conflicts --requirement tests/requirements.txt
pip install --quiet --no-deps tosa-tools==2026.11.0

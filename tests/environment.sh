# Source this from the repository's root. It installs the pinned tools into .venv and activates it.
python3 -m venv .venv
source .venv/bin/activate
pip install --quiet --requirement tests/requirements.txt

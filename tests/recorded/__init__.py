"""Small models with the values that their framework gives, which `cargo test` replays.

Each `FRAMEWORK/FAMILY.py` has a function `cases`, and is recorded into `FAMILY.jsonl` beside it.
"""

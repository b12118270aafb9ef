"""libFuzzer, through Atheris, on Python's statistics loader. What loads must survive a save."""

import os
import sys
import tempfile
import warnings
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["stepform"]):
    import stepform as sf

# Saving waits for the disk.
FOLDER = tempfile.TemporaryDirectory(dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None)


def load(text):
    for name in ("stats.json", "episodes_stats.jsonl"):
        file, saved = Path(FOLDER.name, name), Path(FOLDER.name, "saved.json")
        file.write_bytes(text)
        try:
            stats = sf.load_stats(file)
        except sf.DataError:
            continue
        saved.unlink(missing_ok=True)
        sf.save_stats(stats, saved)
        for key, fields in stats.items():
            assert repr(sf.load_stats(saved)[key]) == repr(fields)


warnings.simplefilter("ignore")
atheris.Setup(sys.argv, load)
atheris.Fuzz()

from pathlib import Path

from docs.generators import GENERATED

for name, generate in GENERATED.items():
    Path(name).write_text(generate(), encoding="utf-8")

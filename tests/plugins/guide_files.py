"""The plug-in files that the docs show, so that tests and benchmarks run exactly those."""

import re
from pathlib import Path

_DOCS = Path(__file__).parents[2] / "docs"
_PAGES = ("guides/arrival-process", "guides/path-loss-table", "guides/queue-discipline", "guides/metric", "plugins")
_FILE_BLOCK = re.compile(r"```python\n(# (\w+\.py)\n.*?)```", re.DOTALL)

SOURCES = {name: text for page in _PAGES for text, name in _FILE_BLOCK.findall((_DOCS / f"{page}.md").read_text())}


def write_plugins(directory):
    """Write each plug-in file into `directory`, and return their paths by stem."""
    paths = {Path(name).stem: Path(directory, name).absolute() for name in SOURCES}
    for path in paths.values():
        path.write_text(SOURCES[path.name])
    return paths

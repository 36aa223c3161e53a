import sys
from functools import cache
from modulefinder import ModuleFinder
from pathlib import Path

from ratchet.files import content_digest


@cache
def source_digest(module_name: str) -> str:
    """Of the package or module that a user's environment comes from, and of what it imports from beside it."""
    top_level = sys.modules[module_name.partition(".")[0]]
    file = getattr(sys.modules[module_name], "__file__", None)
    sources = {Path(source) for source in getattr(top_level, "__path__", None) or filter(None, [file])}
    if file and "site-packages" not in Path(file).parts:
        finder = ModuleFinder([str(source.parent) for source in sources])
        finder.load_file(file)
        sources |= {Path(found) for module in finder.modules.values() if (found := getattr(module, "__file__", None))}
    return "".join(sorted(content_digest(source, "*.py") for source in sources))

"""Writing a file whole, or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def require_writable(path: Path) -> None:
    if path.exists() and not path.is_file():
        raise ValueError(f"{str(path)!r} is not a file. Give the path of the file to write.")
    if not path.parent.is_dir():
        raise ValueError(f"There is no folder {str(path.parent)!r} to write in. Create it.")


@contextmanager
def drafted(path: Path) -> Iterator[Path]:
    """A path to write to, which takes the place of ``path`` if all goes well."""
    require_writable(path)
    target = path.resolve()
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        yield (draft := Path(folder) / path.name)
        if target.exists():
            shutil.copymode(target, draft)
        os.replace(draft, target)

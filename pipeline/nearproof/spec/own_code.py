"""The part of a Python submission that is compiled in its image."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from nearproof.errors import InputError

_FILE_OPTION = re.compile(r"(-[ercf]|--(editable|requirement|constraint|find-links))[\s=]*")
_ARCHIVES = (".whl", ".tar.gz", ".tgz", ".zip")


@dataclass(frozen=True)
class OwnCode:
    folder: Path
    requirements: Sequence[str]
    """All of the submission's, for pip to read in that folder."""
    command: Sequence[str]
    """It runs there afterwards. If there is one, the stages run the folder as it left it."""
    unneeded: Sequence[str] = ()
    """Files that the compilation does not read, so that editing them compiles nothing."""

    def check(self) -> None:
        for line in self.requirements:
            if (path := local_path(line)) is None:
                continue
            found = (self.folder / path).resolve()
            if not (found.is_relative_to(self.folder.resolve()) and found.exists()):
                raise InputError(
                    f"The requirement {line!r} names {path}, which is not in the submission's "
                    "folder. Put it there, and give its path from that folder, like ./ext"
                )


def local_path(requirement: str) -> str | None:
    """The file or folder that a line of requirements.txt names, if pip would read it as one."""
    line = re.sub(r"(^|\s)#.*", "", requirement).strip()
    option = _FILE_OPTION.match(line)
    path = re.sub(r"(\[.*\])?\s*(;.*)?$", "", line[option.end() if option else 0 :], count=1)
    if not path or path.startswith("-") or "://" in path or "@" in path.partition("/")[0]:
        return None
    return path if option or path[0] == "." or "/" in path or path.endswith(_ARCHIVES) else None

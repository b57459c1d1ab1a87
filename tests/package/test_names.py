"""The names that programs may use: those in the manual, and what stored submissions import."""

import ast
import pkgutil
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

from nearproof.paths import PACKAGE

ROOT = Path(__file__).parents[2]
SUPPORTED = re.findall(r"^\| `(nearproof[\w.]*)`", (ROOT / "docs/python.md").read_text(), re.M)


def test_every_supported_name_imports():
    assert len(SUPPORTED) > 15
    for name in SUPPORTED:
        assert pkgutil.resolve_name(name) is not None


def test_what_a_submission_of_the_first_release_imports_is_there_for_it(tmp_path):
    (tmp_path / "old.py").write_text(
        "from nearproof import align\n"
        "from nearproof.align.retrieval import Ranking\n"
        "from nearproof.baselines import Flat\n"
        "from nearproof.data.multilingual.layout import Folder\n"
        "from nearproof.ours import GateEntry\n"
        "print(*(each.__module__ for each in (Ranking, Flat, Folder, GateEntry)))\n"
        "try: align.fit()\n"
        "except TypeError as error: print(error)\n"
    )
    code = "from nearproof.sandbox.guest.importing import *; import_file(Path.cwd() / 'old.py')"
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    modules, complaint = printed.replace("nearproof.", "").splitlines()
    assert modules.split() == [
        "kinds.multilingual.metric",
        "entries.baselines.classic",
        "kinds.multilingual.data.layout",
        "entries.ours",
    ]
    assert complaint.startswith("fit() missing")


def test_no_two_classes_share_a_name():
    files = PACKAGE.rglob("*.py")
    nodes = (node for path in files for node in ast.parse(path.read_text()).body)
    names = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert not [name for name, count in names.items() if count > 1 and name[0] != "_"]

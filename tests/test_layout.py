"""Rules of the layout that import-linter cannot state."""

import ast
from collections import Counter
from pathlib import Path

import freshsweep

PACKAGE = Path(freshsweep.__file__).parent
MODULES = {path: ast.parse(path.read_text()) for path in PACKAGE.rglob("*.py")}


def repeated(names):
    return [name for name, count in Counter(names).items() if count > 1]


def test_each_name_of_a_module_or_a_class_is_used_once():
    modules = [path.parent.name if path.stem == "__init__" else path.stem for path in MODULES]
    assert repeated(modules) == []
    statements = [node for tree in MODULES.values() for node in tree.body]
    assert repeated(node.name for node in statements if isinstance(node, ast.ClassDef)) == []


def test_only_one_module_reads_proc():
    readers = {
        path.name
        for path, tree in MODULES.items()
        for call in ast.walk(tree)
        if isinstance(call, ast.Call)
        for node in ast.walk(call)
        if isinstance(node, ast.Constant) and str(node.value).startswith("/proc")
    }
    assert readers == {"procfs.py"}


def test_the_map_of_the_code_names_every_folder_and_nothing_that_is_missing():
    page = (Path(__file__).parents[1] / "docs/architecture.md").read_text()
    rows = page.partition("## Map of the code")[2].partition("\n## ")[0].splitlines()
    named = {row.split("`")[1] for row in rows if row.startswith("| `")}
    folders = {f"{path.parent.relative_to(PACKAGE)}/" for path in MODULES} - {"./"}
    assert {name for name in named if name.endswith("/")} == folders

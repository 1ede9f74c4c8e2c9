"""Optuna's private names have one owner."""

import ast
from pathlib import Path

import optuna
from optuna.samplers import BruteForceSampler, GridSampler

import freshsweep
from freshsweep.storage import optuna_compat


def optunas_private_attributes():
    study = optuna.create_study(sampler=GridSampler({}))
    things = study, study.ask(), study.trials[0], study.sampler, BruteForceSampler
    names = {name for thing in things for name in dir(thing) if name[0] == "_" != name[1]}
    return names - {"_values"} | {"_backend", "_file_path"}  # A sparse tensor has `_values` too.


def private_names(file, attributes):
    for node in ast.walk(ast.parse(file.read_text())):
        match node:
            case ast.ImportFrom(module=str(module)) if module.startswith("optuna"):
                names = [*module.split("."), *(alias.name for alias in node.names)]
                yield from (name for name in names if name.startswith("_"))
            case ast.alias(name=name) if name.startswith("optuna.") and "._" in name:
                yield name
            case ast.ClassDef() if any(ast.unparse(b).startswith("optuna.") for b in node.bases):
                used = {getattr(n, "attr", getattr(n, "name", "")) for n in ast.walk(node)}
                yield from used & attributes
            case ast.Attribute(value=ast.Name(id="self")):
                pass
            case ast.Attribute(attr=name) if name[0] == "_" and not name.endswith("__"):
                if name in attributes or ast.unparse(node).startswith("optuna."):
                    yield name


def test_only_optuna_compat_uses_optunas_private_names():
    package, owner = Path(freshsweep.__file__).parent, Path(optuna_compat.__file__)
    attributes = optunas_private_attributes()
    found = {file: set(private_names(file, attributes)) for file in package.rglob("*.py")}
    assert {"_storage", "_suggest", "_brute_force"} <= found[owner]
    assert "_rdb" in found[owner.with_name("sql_writer.py")]
    assert {f: names for f, names in found.items() if names and f.parent != owner.parent} == {}

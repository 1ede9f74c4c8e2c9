"""The command that W&B's agent would run, with our placeholders for its macros."""

import json
import os
import re
import shutil
from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any

from freshsweep import passwords
from freshsweep.config import scalars
from freshsweep.config.converting.draft import Draft, literal
from freshsweep.config.mistakes import Mistake, shown
from freshsweep.config.placeholders import placeholders_in
from freshsweep.config.scalars import under
from freshsweep.config.spelling import hydra_text
from freshsweep.config.variables import check_variables

_DEFAULT = ["${env}", "${interpreter}", "${program}", "${args}"]
_MACRO = re.compile(r"\$\{(\w+)\}")
_VARIABLE = re.compile(r"\$\{envvar:(\w+)\}")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_MAY_BE_SECRET = re.compile(r"KEY|TOKEN|SECRET|PASS|PWD.|CREDENTIAL", re.IGNORECASE)
_LAUNCHER = re.compile(r"torchrun|torch\.distributed\.\w+|accelerate|deepspeed|horovodrun|mpirun")
_HYDRA_PREFIXES = {"args_no_hyphens": "", "args_append_hydra": "+", "args_override_hydra": "++"}
_JSON_FILE = "{trial_dir}/args.json"
_WRITE_THEN_RUN = ["sh", "-c", 'printf %s "$1" > "$2" && shift 2 && exec "$@"', "sh"]
_READ_PARAMS = (
    "after wandb.init(), add "
    "wandb.config.update(freshsweep.current_trial().params, allow_val_change=True)."
)


class AgentCommand:
    def __init__(self, draft: Draft, paths: Mapping[str, tuple[str, ...]]) -> None:
        self._draft, self._paths = draft, paths

    def translate(self, command: object, program: object, folder: Path) -> None:
        draft = self._draft
        if not isinstance(command, list | None):
            raise Mistake("expected a list with one item for each argument", "command")
        words = self._without_env(list(map(str, command or _DEFAULT)))
        words = list(map(self._with_variables, words))
        macros = {macro[1] for word in words if (macro := _MACRO.fullmatch(word))}
        script = self._script(program, folder, words) if "program" in macros else ""
        if program and not script:
            draft.lost("program", "the command does not use it.")
        arguments = [argument for word in words for argument in self._expanded(word, script)]
        if arguments and arguments[0].endswith(".py"):
            draft.assumed("command", f"python runs {shown(arguments[0])}.")
            arguments.insert(0, "python")
        if "args_json_file" in macros:
            arguments = [*_WRITE_THEN_RUN, self._json(), _JSON_FILE, *arguments]
            draft.assumed("${args_json_file}", "sh writes it, and then runs the rest from PATH.")
        draft.keys["command"] = arguments
        if launcher := next(filter(_LAUNCHER.fullmatch, arguments[:3]), None):
            draft.to_do("gpus", f"set it to the number of GPUs that {launcher} is to use.")

        if any(macro.startswith("args") for macro in macros):
            draft.lost("wandb.config", f"nothing fills it. If the script reads it: {_READ_PARAMS}")
        else:
            draft.to_do(
                "command",
                'it passes no parameters, and nothing fills wandb.config. Add "{values}" to it, '
                f"or, {_READ_PARAMS}",
            )
        if nested := [name for name, path in self._paths.items() if len(path) > 1]:
            draft.assumed(
                "parameters",
                f"nested ones have dotted names, such as {nested[0]}, in arguments and in "
                "trial.params. W&B gives each group as one dict.",
            )

    def _script(self, program: object, folder: Path, words: list[str]) -> str:
        if program is None:
            self._draft.to_do("program", "none is named; put your script for train.py in command.")
            return "train.py"
        script: str = under(scalars.text, program, "program")
        if ("-m", "${program}") in pairwise(words) or shutil.which(script) not in (None, script):
            self._draft.assumed("program", "the config is saved where you ran `wandb agent`.")
        elif not (os.path.isfile(script) or os.path.isfile(folder / script)):
            self._draft.to_do(
                "program",
                f"{shown(script)} is not found here. Save the config in the folder where you ran "
                "`wandb agent`, or correct the path in command.",
            )
        else:
            place = "the current folder" if os.path.isfile(script) else folder
            self._draft.assumed("program", f"the config is saved in {place}, where trials run.")
        return script

    def _with_variables(self, word: str) -> str:
        def value_of(macro: re.Match[str]) -> str:
            value = os.environ.get(macro[1])
            if not value or _MAY_BE_SECRET.search(macro[1]) or passwords.redact(value) != value:
                self._draft.to_do(
                    macro[0],
                    f"it {'may be a secret' if value else 'is not set'}, and a command reads no "
                    f"variables. Replace <{macro[1]}>, or let the script read the variable.",
                )
                return f"<{macro[1]}>"
            self._draft.assumed(macro[0], "a command reads no variables; it has today's value.")
            return value

        return _VARIABLE.sub(value_of, word)

    def _without_env(self, words: list[str]) -> list[str]:
        """What /usr/bin/env would set goes to `env`, so that a Python script can be forked."""
        if words[0] not in ("${env}", "env", "/usr/bin/env"):
            return words
        for index, word in enumerate(words[1:], 1):
            if word.startswith("-"):
                return ["env", *words[index:]]
            if not (setting := _ASSIGNMENT.fullmatch(word)):
                return words[index:]
            try:
                variable = check_variables({setting[1]: _VARIABLE.sub(r"${\1}", setting[2])})
                self._draft.keys.setdefault("env", {}).update(variable)
            except Mistake as mistake:
                self._draft.lost(setting[1], f"left out: {mistake}.")
        raise Mistake("names no program", "command")

    def _expanded(self, word: str, script: str) -> list[str]:
        if not (found := _MACRO.fullmatch(word)):
            if "${" in word:
                self._draft.assumed("command", f"{shown(word)} is passed as it is, as W&B does.")
            return [literal(word)]
        names = list(self._draft.space)
        match macro := found[1]:
            case "env":
                return ["env"]
            case "interpreter":
                return ["python"]
            case "program":
                return [literal(script)]
            case "args_json":
                return [self._json()]
            case "args_json_file":
                return [_JSON_FILE]
            case "args_no_boolean_flags" if "args" not in names:
                self._note_spelling(word, type(None), "W&B passes None, and {args} leaves it out")
                return ["{args}"]
            case "args" | "args_no_equals" | "args_no_boolean_flags":
                self._note_spelling(
                    word,
                    bool | None | list | dict,
                    "W&B spells values as Python does (False, None, ['a']), and here they are "
                    'JSON (false, null, ["a"]). If the script needs the first, make them text, '
                    "as in choices: ['True', 'False']",
                )
                if macro == "args_no_equals":
                    return [item for name in names for item in (f"--{name}", _slot(name))]
                if "values" in names:
                    return [f"--{name}={_slot(name)}" for name in names]
                return ["{values}"]
        if macro in _HYDRA_PREFIXES:
            return self._overrides(word, _HYDRA_PREFIXES[macro])
        self._draft.lost(word, "it is no macro of W&B's, whose agent leaves it out too.")
        return []

    def _overrides(self, macro: str, prefix: str) -> list[str]:
        """W&B never quotes, so that the text "[64,64]" is a list to Hydra."""
        draft = self._draft
        self._note_spelling(macro, bool | None, "W&B passes False and None; here, false and null")
        texts = (v for name in draft.space for v in draft.values_of(name) if isinstance(v, str))
        if prefix or "overrides" in draft.space or any(hydra_text(text) != text for text in texts):
            self._note_spelling(macro, dict, "Hydra cannot read a mapping in JSON; make it text")
            return [f"{prefix}{name}={_slot(name)}" for name in draft.space]
        return ["{overrides}"]

    def _note_spelling(self, macro: str, kinds: Any, text: str) -> None:
        draft = self._draft
        if names := [
            n for n in draft.space if any(isinstance(v, kinds) for v in draft.values_of(n))
        ]:
            draft.assumed(f"{macro} with {', '.join(names)}", f"{text}.")

    def _json(self) -> str:
        tree: dict[str, Any] = {}
        for name, (*groups, key) in self._paths.items():
            node = tree
            for group in groups:
                node = node.setdefault(group, {})
            node[key] = self._json_value(name)
        return _json_object(tree)

    def _json_value(self, name: str) -> str:
        values = self._draft.values_of(name)
        if not any(isinstance(value, str) for value in values):
            return _slot(name)
        if not all(json.dumps(value, ensure_ascii=False) == f'"{value}"' for value in values):
            self._draft.to_do(
                name,
                "the JSON in command has it between quotes, which suits plain text only. Let the "
                "script read freshsweep.current_trial().params instead.",
            )
        return f'"{_slot(name)}"'


def _json_object(tree: dict[str, Any]) -> str:
    """The spaces keep two braces from being read as one that is escaped."""
    members = (
        f"{literal(json.dumps(key))}: {_json_object(item) if isinstance(item, dict) else item}"
        for key, item in tree.items()
    )
    return f"{{ {', '.join(members)} }}"


def _slot(name: str) -> str:
    if placeholders_in([slot := f"{{{name}}}"]) != {name}:
        raise Mistake("no placeholder can have this name; rename it", "parameters", name)
    return slot

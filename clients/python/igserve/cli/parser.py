"""Argument parsing, with one-line errors, and flags that may also come from the environment."""

import argparse
import os
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

from igserve.cli.errors import CommandError

_SWITCH_VALUES = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}


class Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self._settable: dict[str, argparse.Action] = {}

    def add_setting(self, flag: str, help: str, **settings: Any) -> None:
        """A flag such as --pass-tokens, for which IGSERVE_PASS_TOKENS stands in."""
        variable = "IGSERVE" + flag[1:].replace("-", "_").upper()
        self._settable[variable] = self.add_argument(flag, help=f"{help} [{variable}]", **settings)

    def parse_known_args(self, args: Iterable[str] | None = None, namespace: Any = None) -> Any:
        # The command line comes last, so it wins.
        return super().parse_known_args([*self._flags_from_environment(), *(args or ())], namespace)

    def error(self, message: str) -> NoReturn:
        named = [name for name, action in self._settable.items() if f" {action.option_strings[0]}:" in message]
        source = "".join(f"; {name} is set" for name in named if os.environ.get(name))
        raise CommandError(f"{message} (see `{self.prog} --help`{source})")

    def _flags_from_environment(self) -> Sequence[str]:
        flags = []
        for variable, action in self._settable.items():
            if not (value := os.environ.get(variable)):
                continue
            if action.nargs != 0:
                flags.append(f"{action.option_strings[0]}={value}")
            elif value.lower() not in _SWITCH_VALUES:
                raise CommandError(f"{variable} must be true or false, and is {value!r}")
            elif _SWITCH_VALUES[value.lower()]:
                flags.append(action.option_strings[0])
            else:
                flags += action.option_strings[1:]  # its --no- form, if it has one
        return flags

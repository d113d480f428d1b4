"""Flags and YAML configs."""

import argparse
from dataclasses import fields
from pathlib import Path
from typing import Any, NoReturn

import yaml
from jsonargparse import ArgumentParser

from tpp_jax.config import Config
from tpp_jax.errors import InputError

BUNDLED = Path(__file__).parents[1] / "bundled"
FLIGHTS = BUNDLED / "flights.csv.gz"


class Parser(ArgumentParser):
    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        raise InputError(f"{' '.join(message.split())[:400].rstrip('.')}. See `{self.prog} --help`.")

    def add_config(self) -> None:
        """Every setting as a flag, and `--config`."""
        self.add_argument("--config", action="config", help="A YAML file of settings. Flags win over it.")
        for section in fields(Config):
            self.add_class_arguments(section.type, section.name)  # type: ignore[arg-type]

    def parse_config(self, arguments: list[str]) -> tuple[Config, Any]:
        """The settings, with the bundled flights if they name no file; and all the parsed flags."""
        # jsonargparse lets later arguments win, so the config files go first.
        finder = argparse.ArgumentParser(self.prog, add_help=False, allow_abbrev=False)
        finder.add_argument("--config", action="append", default=[])
        found, flags = finder.parse_known_args(arguments)
        parsed = self.parse_args([*(f"--config={path}" for path in found.config), *flags])
        sections = {section.name: parsed[section.name].as_dict() for section in fields(Config)}
        if sections["data"]["path"] is None:
            flights = yaml.safe_load((BUNDLED / "flights.yaml").read_text())["data"] | {"path": str(FLIGHTS)}
            sections["data"] |= {
                key: value for key, value in flights.items() if sections["data"][key] is None
            }
        return Config.from_dict(sections), parsed

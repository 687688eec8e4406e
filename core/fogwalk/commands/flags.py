"""A daemon's command-line flags, made from its settings."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from fogwalk.config.settings import MemberSettings

F = TypeVar("F", bound=Callable[..., Any])


def flags_for(kind: type[MemberSettings]) -> Callable[[F], F]:
    """A command's options, one for each setting."""

    def decorate(command: F) -> F:
        defaults = kind().as_written()
        for name, field in reversed(kind.model_fields.items()):
            key = field.alias or name
            flag = "--" + key.replace("_", "-")
            if field.annotation is bool:
                option = click.option(f"{flag}/--no-{flag[2:]}", key, default=None)
            elif isinstance(field.default, list | dict):
                option = click.option(flag.removesuffix("s"), key, multiple=True)
            else:
                option = click.option(flag, key, metavar="VALUE")
            command = option(command)
            shown = defaults.get(key)
            plain = field.default is not None and not isinstance(shown, list | dict | bool)
            default = f" Default: {shown}." if plain and shown is not None else ""
            command.__click_params__[-1].help = f"{field.description}{default}"  # type: ignore[attr-defined]
        return click.option("--config", metavar="FILE", help="Read only this TOML file.")(command)

    return decorate

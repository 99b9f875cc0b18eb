"""From config to objects, with each mistake reported under its config path."""

import functools
import inspect
import logging
from collections.abc import Callable, Mapping
from typing import Any

import hydra.utils

from stoker.base import plugins
from stoker.base.arguments import check, check_value
from stoker.base.errors import ConfigError, suggest

_LIBRARIES = ("torch", "torchvision", "pytorch_lightning", "albumentations")

# Hydra logs the failure that it goes on to raise, and `locate` reports it once.
logging.getLogger("hydra.utils").addFilter(lambda record: not str(record.msg).startswith("Error getting object"))


def locate(target: object, where: str) -> Any:
    """The object that a `_target_` names."""
    plugins.look_in_current_folder(str(target))
    try:
        return hydra.utils.get_object(str(target))
    except (ImportError, ValueError) as error:
        package = plugins.origin(str(target))
        owner = "" if package in (target, "stoker") else f" of the package {package}"
        reason = plugins.cause(error.__cause__ or error)
        remedy = ". Run: pip install albumentations" * (getattr(error.__cause__, "name", "") == "albumentations")
        raise ConfigError(f"{where}: cannot import {target}{owner}: {reason}{remedy}") from error


def instantiate(config: Mapping[str, Any], where: str, **extra: Any) -> Any:
    """Call `config`'s `_target_` with its other keys and with `extra`."""
    if not isinstance(config, Mapping) or "_target_" not in config:
        raise ConfigError(f"{where} must be a mapping with a _target_ that names a class; got {config!r}.")
    arguments = {key: value for key, value in config.items() if key != "_target_"}
    if not extra and arguments.pop("_partial_", False):
        return functools.partial(locate(config["_target_"], where), **arguments)
    return call(locate(config["_target_"], where), arguments, where, **extra)


def instantiate_task(settings: Mapping[str, Any]) -> Any:
    return instantiate({key: value for key, value in settings["task"].items() if key != "name"}, "task")


def instantiate_nested(value: Any, where: str, **extra: Any) -> Any:
    """`value` with each mapping in it that has a `_target_` replaced by its object."""
    if isinstance(value, list):
        return [instantiate_nested(item, f"{where}.{position}") for position, item in enumerate(value)]
    if not isinstance(value, Mapping):
        return value
    built = {key: instantiate_nested(item, f"{where}.{key}") for key, item in value.items()}
    return instantiate(built, where, **extra) if "_target_" in built else built


def call(target: Callable[..., Any], arguments: Mapping[str, Any], where: str, **extra: Any) -> Any:
    """Call `target`, after checking the names of `arguments` and their values against its annotations."""
    is_library = target.__module__.partition(".")[0] in _LIBRARIES
    named = check_names(target, arguments, where, extra)
    # Libraries' annotations are often narrower than what they accept, so they check for themselves.
    checked = _with_floats(arguments, named) if is_library else check(target, arguments, where)
    try:
        return target(**{**checked, **extra})
    except Exception as error:
        if is_library and isinstance(error, TypeError):  # it compared a word with a number, and says only that
            for name in arguments.keys() & named.keys():
                if isinstance(arguments[name], str) and type(named[name].default) in (int, float):
                    check_value(arguments[name], float, f"{where}.{name}")
        if is_library or isinstance(error, ValueError):
            raise ConfigError(f"{where}: {error}") from error
        raise


def check_names(target: Any, arguments: Mapping[str, Any], where: str, extra: Mapping[str, Any]) -> Mapping[str, Any]:
    """Refuse arguments that `target` lacks or misses, and return its named parameters."""
    named = named_parameters(target)
    takes_any = any(p.kind == p.VAR_KEYWORD for p in inspect.signature(target).parameters.values())
    for name in arguments:
        if name not in named and not takes_any:
            offer = suggest(name, named.keys() - extra.keys())
            raise ConfigError(f"{where}.{name}: {target.__name__} has no such argument. {offer}")
    given = arguments.keys() | extra.keys()
    if missing := [name for name, p in named.items() if p.default is p.empty and name not in given]:
        raise ConfigError(f"{where}: {target.__name__} needs a value for {' and '.join(missing)}.")
    return named


def named_parameters(target: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """Those that a config can set: all but `*args` and `**kwargs`."""
    parameters = inspect.signature(target).parameters
    return {name: p for name, p in parameters.items() if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}


def _with_floats(arguments: Mapping[str, Any], parameters: Mapping[str, inspect.Parameter]) -> dict[str, Any]:
    """People type `alpha:1` for a float, and torch would make an integer tensor of it."""
    floats = {name for name, parameter in parameters.items() if parameter.annotation in (float, "float")}
    return {name: float(value) if name in floats and type(value) is int else value for name, value in arguments.items()}

"""The transforms that YAML can name."""

import functools
import logging
import re
from collections import defaultdict
from collections.abc import Callable
from typing import TypeVar

from stoker.base import plugins
from stoker.base.arguments import check_arguments
from stoker.base.errors import ConfigError, suggest
from stoker.pipeline.transform import Transform

log = logging.getLogger(__name__)

_REGISTRATION = re.compile(r"""@(?:stoker\.)?register\(\s*(?:name=)?["']([^"']+)""")

Registered = TypeVar("Registered", bound=type[Transform])

# By name, then by owner: a notebook cell that runs again replaces its class and is no clash.
_transforms: defaultdict[str, dict[str, type[Transform]]] = defaultdict(dict)


def register(name: str) -> Callable[[Registered], Registered]:
    """A decorator that makes a `Transform` class available to YAML and the command line.

    From then on its arguments are checked against their annotations, also when it is made in Python.

    Args:
        name: What configs call the step.
    """
    if not isinstance(name, str):
        raise TypeError('register takes the name of the step: write @stoker.register("my_step")')

    def add(cls: Registered) -> Registered:
        if not (isinstance(cls, type) and issubclass(cls, Transform)):
            raise TypeError(f"{cls!r} cannot be registered as {name!r}: it must subclass stoker.Transform")
        check_arguments(cls)
        _transforms[name][f"{cls.__module__}.{cls.__qualname__}"] = cls
        return cls

    return add


def registered() -> dict[str, list[type[Transform]]]:
    """Each name with the classes that claim it, after importing the installed plugins."""
    broken = plugins.import_installed()

    def is_usable(cls: type) -> bool:  # a plugin that failed half-way may have registered some steps
        return not any(plugins.is_within(cls.__module__, module) for module in broken)

    claims = {name: list(filter(is_usable, owners.values())) for name, owners in sorted(_transforms.items())}
    return {name: classes for name, classes in claims.items() if classes}


def name_of(step: object) -> str:
    names = (name for name, owners in sorted(_transforms.items()) if type(step) in owners.values())
    return next(names, type(step).__name__)


def lookup(name: str, where: str) -> type[Transform]:
    """The class called `name`. A clash or a broken plugin stops only the runs that ask for its steps."""
    known = registered()
    if name not in known:
        message = f"{where}: there is no step called {name!r}. {suggest(name, known)}"
        raise ConfigError("\n".join([message, *plugins.import_installed().values()]))
    others = [cls for cls in known[name] if not plugins.is_within(cls.__module__, "stoker")]
    for module, report in () if others else plugins.import_installed().items():
        if name in _names_in_source(module):
            own = f"{known[name][0].__module__}.{known[name][0].__qualname__}"
            raise ConfigError(f"{where}: {report}\nIt replaces {name!r}. Mend it, or set +{where}._target_={own}.")
    if len(others) == 1 < len(known[name]):
        log.info("%s is the step of %s, in place of Stoker's own.", name, plugins.origin(others[0].__module__))
        return others[0]
    if len(known[name]) > 1:
        owners = " and ".join(
            f"{cls.__module__}.{cls.__qualname__} ({plugins.origin(cls.__module__)})" for cls in known[name]
        )
        raise ConfigError(f"{where}: {name!r} is registered by both {owners}. Choose one with _target_.")
    return known[name][0]


@functools.cache
def _names_in_source(module: str) -> set[str]:
    """The steps that a broken plugin would register. Most fail at an import, before they have named any."""
    home = plugins.package_folder(module)
    files = home.rglob("*.py") if home and home.is_dir() else filter(None, [home])
    return {name for file in files for name in _REGISTRATION.findall(file.read_text("utf-8", "replace"))}

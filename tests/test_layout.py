import ast
import re
import tomllib

import pytest

import stoker
from tests.commands import REPOSITORY

SETUPTOOLS = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["tool"]["setuptools"]
PLUGIN_FOLDERS = ("datamodules", "models", "plugins")


def test_every_folder_of_code_is_in_packages():
    found = {
        ".".join([package, *file.parent.relative_to(REPOSITORY / folder).parts])
        for package, folder in SETUPTOOLS["package-dir"].items()
        for file in (REPOSITORY / folder).rglob("*.py")
    }
    assert found == set(SETUPTOOLS["packages"])


def used_names(file):
    """The absolute name of each thing that a module imports, or takes from `stoker`."""
    inner = file.parent.relative_to(REPOSITORY).parts
    package = ("stoker", *(inner[2:] if inner[0] == "src" else inner))
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from ((alias.name, False) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = [*package[: len(package) + 1 - node.level]] if node.level else []
            module = ".".join(base + ([node.module] if node.module else []))
            yield from ((f"{module}.{alias.name}", bool(node.level)) for alias in node.names)
        elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id == "stoker":
            yield f"stoker.{node.attr}", False


@pytest.mark.parametrize("folder", [*PLUGIN_FOLDERS, "examples/stoker-digits/stoker_digits"])
def test_plugins_use_only_the_public_api_and_their_own_files(folder):
    public = {"stoker", *(f"stoker.{name}" for name in stoker.__all__)}
    own = f"stoker.{folder.replace('/', '.')}."
    wrong = [
        f"{file.relative_to(REPOSITORY)}: {name}"
        for file in (REPOSITORY / folder).rglob("*.py")
        for name, is_relative in used_names(file)
        if name.partition(".")[0] in ("stoker", *PLUGIN_FOLDERS)
        and not (name.startswith(own) if is_relative else name in public)
    ]
    assert wrong == []


@pytest.mark.full("takes several seconds")
def test_the_core_imports_no_plugin_and_names_no_data_set():
    banned = tuple(f"{prefix}{folder}." for folder in PLUGIN_FOLDERS for prefix in ("", "stoker."))
    wrong = []
    for file in (REPOSITORY / "src/stoker").rglob("*.py"):
        code = ast.unparse(ast.parse(file.read_text()))  # comments may cite real files
        wrong += [f"{file.name}: {name}" for name, _ in used_names(file) if f"{name}.".startswith(banned)]
        wrong += [f"{file.name}: {word}" for word in re.findall(r"(?i)ucf101|visdial|sift ?flow", code)]
    assert wrong == []


def test_each_public_name_exists():
    assert [name for name in stoker.__all__ if not hasattr(stoker, name)] == []
    assert {name for name in vars(stoker._training_api) if not name.startswith("_")} <= set(stoker.__all__)
    assert not hasattr(stoker, "Lodaer")

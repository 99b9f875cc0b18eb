"""What Stoker assumes of Hydra's private names."""

import ast

from hydra.core.config_loader import ConfigLoader
from hydra.types import RunMode
from omegaconf import OmegaConf

from stoker.config import hydra_internals
from tests.commands import REPOSITORY


def test_the_search_path_has_our_top_level_files_then_others_groups_then_ours(tmp_path):
    for owner in ("stoker", "plugin"):
        (tmp_path / owner / "group").mkdir(parents=True)
        (tmp_path / owner / "config.yaml").write_text(f"defaults: [_self_, group: same]\ntop: {owner}\n")
        (tmp_path / owner / "group/same.yaml").write_text(f"owner: {owner}\n")
    path = hydra_internals.search_path({tmp_path / owner: owner for owner in ("stoker", "plugin")})
    loader = hydra_internals.ConfigLoaderImpl(path)
    composed = loader.load_configuration("config", [], RunMode.RUN)
    assert (composed.top, composed.group.owner) == ("stoker", "plugin")
    assert isinstance(loader, ConfigLoader) and "load_sweep_config" in ConfigLoader.__abstractmethods__


def test_hydra_prints_its_info(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("logging.root.handlers", [])
    (tmp_path / "config.yaml").write_text("a: 1\n")
    loader = hydra_internals.ConfigLoaderImpl(hydra_internals.search_path({tmp_path: "stoker"}))
    hydra_internals.Hydra("stoker", loader).show_info("searchpath", "config", [])
    assert str(tmp_path) in capsys.readouterr().out


def test_callbacks_are_built_from_the_config():
    config = OmegaConf.create({"hydra": {"callbacks": {"own": {"_target_": "collections.Counter"}}}})
    assert hydra_internals.Callbacks(config).callbacks == [{}]


def test_no_other_file_imports_them():
    importers = {
        file.name
        for file in (REPOSITORY / "src").rglob("*.py")
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith(("hydra._", "omegaconf._"))
    }
    assert importers == {"hydra_internals.py"}

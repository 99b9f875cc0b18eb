import hydra
import pytest
import torch
from hydra.core.global_hydra import GlobalHydra

import stoker
from stoker.app.factory import build_datamodule
from stoker.config import composition
from stoker.config.instantiate import instantiate


def settings_of(*overrides):
    return composition.plain(composition.compose(overrides))


def dataset_of(model):
    """A model's file is named after its data set, unless an experiment pairs them."""
    for name in composition.choices("dataset"):
        if model.startswith(name):
            return name
    chosen = (
        composition.compose([f"experiment={name}"]).hydra.runtime.choices for name in composition.choices("experiment")
    )
    return next(choices.dataset for choices in chosen if choices.model == model)


@pytest.mark.parametrize(
    "choice",
    [f"{group}={name}" for group in ("model", "experiment") for name in composition.choices(group) if name != "custom"],
)
def test_each_model_and_experiment_instantiates_with_its_data_set(choice):
    group, _, name = choice.partition("=")
    settings = settings_of(*([f"dataset={dataset_of(name)}"] if group == "model" else []), choice, "dataset.root=null")
    if settings["model"].get("weights"):
        settings["model"]["weights"] = None  # they would be downloaded
    if "steps_per_epoch" in (settings["model"].get("scheduler") or {}):
        settings["model"]["scheduler"]["steps_per_epoch"] = 10  # a trainer would count them
    data = build_datamodule(settings)
    assert data.pipeline("train").steps and data.pipeline("val").steps
    if settings["model"].get("attention"):  # it is for feature maps, and the demo data has vectors
        data.info["feature_shape"] = [2, 2, 8]
    with torch.device("meta"):
        model = instantiate(settings["model"], "model", info=data.info)
    assert model.configure_optimizers()


@pytest.mark.parametrize("name", composition.choices("dataset"))
def test_each_data_set_carries_its_name_and_chooses_a_model(name):
    settings = settings_of(f"dataset={name}")
    assert settings["dataset"]["name"] == build_datamodule(settings).name == name
    assert settings["model"]


@pytest.mark.parametrize("name", composition.choices("task"))
def test_each_task_instantiates(name):
    task = settings_of(f"task={name}")["task"]
    assert task.pop("name") == name
    built = instantiate(task, "task")
    assert callable(getattr(built, "report", built))


def test_load_works_inside_another_hydra_app_and_leaves_it_alone(tmp_path):
    (tmp_path / "dataset").mkdir()
    (tmp_path / "dataset/ucf101.yaml").write_text("theirs: true\n")
    (tmp_path / "config.yaml").write_text("defaults: [{dataset: ucf101}]\n")
    with hydra.initialize_config_dir(str(tmp_path), version_base="1.3"):
        app = GlobalHydra.instance().hydra
        assert stoker.load("ucf101", "loader.batch_size=3").settings.batch_size == 3
        assert GlobalHydra.instance().hydra is app
        assert hydra.compose("config") == {"dataset": {"theirs": True}}

import random

import pytest

import stoker
from stoker.config import composition
from stoker.config.overrides import parse, quoted

AWKWARD = [
    "~/data",
    "/data/vidéos 2024 (copy)",
    "/data/a,b",
    "a,b",
    "/data/fold=1",
    "2007",
    "007",
    "1e3",
    "true",
    "/data/o'neil [old]",
    "'90s",
    "[old] data",
    "{x}",
    "C:\\data\\",
    "/数据/#1 & 2;$x",
]


def composed(*overrides):
    return composition.plain(composition.compose([quoted(override) for override in overrides]))


def swept(override):
    parsed = parse(quoted(override, sweeping=True))
    if not parsed.is_sweep_override():
        return [parsed.value()]
    return [parse(f"key={value}").value() for value in parsed.sweep_string_iterator()]


@pytest.mark.parametrize("path", AWKWARD)
def test_a_path_needs_no_quoting(path):
    for key in ("dataset.root", "cache.dir", "resume", "ckpt", "hydra.run.dir", "hydra.sweep.dir"):
        once = quoted(f"{key}={path}")
        assert parse(once).value() == path
        assert quoted(once) == once


def test_any_absolute_path_arrives_as_typed():
    rng = random.Random(0)
    for _ in range(300):
        path = "/" + "".join(rng.choices("aé1 ,=~'\"\\[]{}():/#*", k=rng.randrange(1, 9)))
        assert parse(quoted(f"dataset.root={path}")).value() == path


@pytest.mark.parametrize(
    ("typed", "value"),
    [
        ("~/poids é.pt", "~/poids é.pt"),
        ("/data/a,b.h5", "/data/a,b.h5"),
        ("a=b", "a=b"),
        ("3", 3),
        ("null", None),
        ("[1, 2]", [1, 2]),
        ("[café,thé vert,3]", ["café", "thé vert", 3]),
        ("{file:~/é.png,size:[1,2]}", {"file": "~/é.png", "size": [1, 2]}),
        ("'kept, as is'", "kept, as is"),
    ],
)
def test_other_keys_keep_their_types_and_take_paths_too(typed, value):
    assert parse(quoted(f"+a.b={typed}")).value() == value


def test_a_sweep_splits_at_commas_unless_that_path_exists(tmp_path):
    (tmp_path / "a,b").mkdir()
    assert swept(f"dataset.root={tmp_path}/a,b") == [f"{tmp_path}/a,b"]
    assert swept("dataset.root=~/é,2007,null") == ["~/é", "2007", None]
    assert swept("dataset.root=choice('/a,b',/c)") == ["/a,b", "/c"]
    assert swept("a.b=é,1") == ["é", 1]
    assert swept("a.b=[1,2],[3,4]") == [[1, 2], [3, 4]]
    assert swept("a.b=range(1,3)") == [1, 2]
    assert swept("plugins=[a.py,é.py],[]") == [["a.py", "é.py"], []]


def test_plugins_take_paths_with_or_without_brackets(tmp_path):
    (file := tmp_path / "o'neil, steps.py").touch()
    for typed in (f"[{file}]", file):
        assert parse(quoted(f"plugins={typed}")).value() == [str(file)]
    assert parse(quoted("plugins=[~/é.py, module]")).value() == ["~/é.py", "module"]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["ucf101"], "Cannot read the override ucf101. Write KEY=VALUE"),
        (["dataset=ucf11"], "no dataset called 'ucf11'. Did you mean ucf101"),
        (["datset=ucf101"], "no key datset. Did you mean dataset"),
        (["dataset.root=/data"], "choose a data set first"),
        (["dataset=ucf101", "loader.batchsize=2"], "no key loader.batchsize. Did you mean loader.batch_size"),
        (["dataset=ucf101", "~dataset.transforms.train.flip"], "Did you mean dataset.transforms.train.hflip"),
        (["dataset=ucf101", "epochs=3"], "Did you mean .*trainer.max_epochs"),
        (["experiment=visdial_mn"], "give dataset.root=PATH"),
        (["dataset=ucf101", "~dataset.root"], "null already"),
        (["dataset=ucf101", "+seed=1"], r"remove \+ prefix"),
        (["dataset=ucf101", "seed=0,1"], "Add -m"),
        (["dataset=ucf101", "+a=[1,2"], r"Cannot read the override \+a=\[1,2"),
        (["dataset=ucf101", "seed=${nowhere}"], "nowhere"),
        (["dataset=ucf101", "~cache"], "no cache section"),
        (["cache=true"], "Did you mean dataset.cache=true"),
        (["resume=/no/such/run"], "not the folder of a run"),
    ],
)
def test_a_wrong_override_names_its_cause(overrides, message):
    with pytest.raises(stoker.ConfigError, match=message):
        composed(*overrides)


def train_steps(*overrides):
    overrides = [override.replace("@", "dataset.transforms.train.") for override in overrides]
    return {step.name: step.transform for step in stoker.load("ucf101", *overrides).pipeline("train").steps}


def test_steps_are_added_changed_removed_and_placed():
    steps = train_steps(
        "@random_crop.size=64",
        "~@hflip",
        "+@color_jitter={brightness:0.4}",
        "+@early={_name_:hflip,p:1,_before_:resize}",
        "+@center_crop={size:100,_after_:resize}",
    )
    assert list(steps) == ["clip", "early", "resize", "center_crop", "random_crop", "color_jitter", "normalize"]
    assert (steps["random_crop"].size, steps["early"].p, steps["color_jitter"].brightness) == (64, 1, 0.4)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("+@colour_jitter={}", "no step called 'colour_jitter'. Did you mean color_jitter"),
        ("+@hflip.prob=1", r"hflip\.prob: HorizontalFlip has no such argument"),
        ("@hflip.p=often", r"hflip\.p: got 'often'"),
        ("+@center_crop={}", "needs a value for size"),
        ("@hflip=null", "remove the step with"),
        ("+@hflip._after_=crop", "has no step 'crop'"),
        ("+@hflip._after_=normalize", "stages run in the order"),
        ("+@blur={_target_:torchvision.transforms.v2.Blurr}", "cannot import torchvision.transforms.v2.Blurr"),
    ],
)
def test_a_wrong_step_names_its_cause(override, message):
    with pytest.raises(stoker.ConfigError, match=message):
        train_steps(override)


@pytest.mark.full("composes several configs")
@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (["images", ["seed=1"]], TypeError, "each override as a string of its own"),
        (["seed=1"], stoker.ConfigError, "Choose a data set with dataset=NAME.*images"),
        (["sequential", "dataset._target_=torch.nn.Identity"], stoker.ConfigError, "must subclass stoker.DataModule"),
    ],
)
def test_load_refuses_what_names_no_data_set(arguments, error, message):
    with pytest.raises(error, match=message):
        stoker.load(*arguments)

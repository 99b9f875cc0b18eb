"""Runs the commands and code samples of the pages on configuration, sweeps and plugins, in order.

A sample with a comment that is a file's name is saved under that name. Training is cut short.
"""

import re
import runpy
import shlex

import PIL.Image
import pytest

from stoker.config import composition
from stoker.config.overrides import quoted
from stoker.steps import registry
from tests.commands import REPOSITORY

SHORT = ("trainer.limit_train_batches=1", "trainer.limit_val_batches=1", "trainer.limit_test_batches=1")
TUTORIAL = pytest.param("tutorial.md", marks=pytest.mark.full("needs pretrained weights"))


def samples(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", (REPOSITORY / "docs" / page).read_text(), re.MULTILINE | re.DOTALL)


def shortened(arguments):
    one_epoch = [] if any(argument.startswith("resume=") for argument in arguments) else ["trainer.max_epochs=1"]
    return [*SHORT, *one_epoch, *arguments]


@pytest.mark.parametrize("page", ["configuration.md", "plugins.md", "results.md", "sweeps.md", TUTORIAL])
def test_a_page_s_commands_and_samples_run(page, cli, sweep, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    for number, file in enumerate(["photo.jpg", *(f"photos/{name}/{n}.jpg" for name in "ab" for n in range(5))]):
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        PIL.Image.new("RGB", (64, 48), (20 * number, 0, 0)).save(file)
    registry.registered()  # the samples register steps, which other tests must not see
    monkeypatch.setattr(registry, "_transforms", registry._transforms.copy())
    for language, text in samples(page):
        if named := re.search(r"^# (\S+\.(?:py|yaml))$", text, re.MULTILINE):
            (tmp_path / named[1]).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / named[1]).write_text(text)
        elif language == "python":
            exec(text, {})
        elif language == "toml":
            example = (REPOSITORY / "examples/stoker-digits/pyproject.toml").read_text()
            assert text in example
        elif language != "text":
            assert language == "bash"
            for line in text.replace("\\\n", "").splitlines():
                if not (words := shlex.split(line, comments=True)):
                    continue
                assert words[0] == "stoker"
                if "-m" not in words:
                    cli(*shortened(words[1:]))
                    continue
                if "launcher=slurm" in words:  # test_slurm.py runs such a sweep
                    assert composition.compose([word for word in words[2:] if "," not in word]).hydra.launcher
                    continue
                process = sweep.start(*shortened(words[1:]))
                output, _ = process.communicate(timeout=400)
                assert process.returncode == 0, output
    assert list(tmp_path.rglob("result.json"))


def test_the_list_of_transforms_is_current(cli):
    command = ("task=list", "task.only=transforms", "task.format=markdown")
    page = (REPOSITORY / "docs/transforms.md").read_text()
    assert cli(*command).output == page, f"Run: stoker {' '.join(command)} > docs/transforms.md"


def test_the_reference_is_current():
    written = runpy.run_path(REPOSITORY / "docs/write_reference.py")["reference"]()
    assert written == (REPOSITORY / "docs/reference.md").read_text(), "Run the command at the top of that page."


PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").rglob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(REPOSITORY)))
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize(
    "name",
    [
        "../README",
        "images",
        "manifest",
        "pretrained",
        "ucf101",
        "sequential",
        "visdial",
        "siftflow",
        "detection",
        "coco",
        "cache",
        "storage",
    ],
)
def test_commands_that_need_a_download_or_a_run_at_least_compose(name):
    text = "".join(text for language, text in samples(f"{name}.md") if language == "bash").replace("\\\n", "")
    commands = [shlex.split(line, comments=True)[1:] for line in text.splitlines() if line.startswith("stoker ")]
    assert commands
    for words in commands:
        if "-m" not in words and not any(word.startswith("resume=") for word in words):
            assert composition.plain(composition.compose([quoted(word) for word in words]))["task"]


def test_the_samples_of_the_loader_s_page_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photos/cats").mkdir(parents=True)
    for number in range(10):
        PIL.Image.effect_noise((64, 48), 50).convert("RGB").save(f"photos/cats/{number}.jpg")
    exec("".join(text for _, text in samples("loader.md")), {})
    printed = capsys.readouterr().out
    assert "[8, 3, 224, 224]" in printed
    assert "[4, 3, 32, 112, 112]" in printed

"""Runs the manual's commands and code, page by page and in order, and checks its links and generated pages.

A listing with a comment that is a file's name is saved under that name. Training is cut short. A command that needs
data, a cluster or a store that is not here is only composed.
"""

import csv
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import av
import numpy as np
import PIL.Image
import pytest

import stoker
from stoker.config import composition
from stoker.config.overrides import quoted
from stoker.pipeline import registry
from tests.commands import DATASETS, REPOSITORY

DOCS = REPOSITORY / "docs"
CORE = REPOSITORY / "src/stoker"
PAGES = [REPOSITORY / "README.md", *sorted(DOCS.rglob("*.md"))]
SHORT = ("trainer.limit_train_batches=1", "trainer.limit_val_batches=1", "trainer.limit_test_batches=1")
ELSEWHERE = re.compile("=/data/|s3://|outputs/RUN|launcher=slurm|^sbatch")  # test_slurm.py submits such jobs
QUICK = ("guides/own-loop.md",)
SLOW = {
    "guides/plugins.md": "trains several models",
    "guides/runs.md": "trains several models",
    "tutorial.md": "needs pretrained weights",
    "guides/own-data.md": "needs pretrained weights",
    "datasets/boxes.md": "needs pretrained weights",
    "datasets/masks.md": "trains on the demo data",
    "guides/clusters.md": "starts torchrun",
    "guides/sweeps.md": "runs seven jobs",
    "guides/speed.md": "measures for half a minute",
    "reference/command-line.md": "trains several models",
    "reference/tasks.md": "trains a model",
    **{f"datasets/{name}.md": "trains on the demo data, as other tests do" for name in DATASETS},
}


def listings(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def commands(text):
    lines = [] if text.startswith("#!") else text.replace("\\\n", "").splitlines()
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def shortened(arguments):
    one_epoch = [] if any(argument.startswith("resume=") for argument in arguments) else ["trainer.max_epochs=1"]
    return [*SHORT, *one_epoch, *arguments]


def write_pictures(files):
    rng = np.random.default_rng(0)
    for file in map(Path, files):
        file.parent.mkdir(parents=True, exist_ok=True)
        PIL.Image.fromarray(rng.integers(256, size=(48, 64, 3), dtype=np.uint8)).save(file)


def write_the_reader_s_files(page):
    if page.name == "tutorial.md":  # it gets its own
        return
    write_pictures(["photo.jpg", "new_photos/0.jpg", *(f"photos/{name}/{n}.jpg" for name in "ab" for n in range(8))])
    shutil.make_archive("photos", "zip", "photos")
    if page.name == "own-data.md":
        scans, clips, tags = (text for language, text in listings(page) if language == "csv")
        Path("scans.csv").write_text(scans)
        Path("tags.csv").write_text(tags)
        write_pictures(f"scans/{row['id']}.png" for row in csv.DictReader(tags.splitlines()))
        Path("clips.csv").write_text(clips)
        shutil.copytree(stoker.load("ucf101").root / "UCF-101", "videos")
        write_long_video("final.mp4")


def write_long_video(file):
    rng = np.random.default_rng(0)
    with av.open(file, "w") as container:
        stream = container.add_stream("mpeg4", rate=10, width=64, height=48)
        for pixels in rng.integers(256, size=(100, 48, 64, 3), dtype=np.uint8):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())


@pytest.mark.parametrize(
    "name", [*QUICK, *(pytest.param(name, marks=pytest.mark.full(reason)) for name, reason in SLOW.items())]
)
def test_a_page_s_commands_and_code_run(name, cli, sweep, tmp_path, monkeypatch, capsys, pytestconfig):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    registry.registered()  # the listings register steps, which other tests must not see
    monkeypatch.setattr(registry, "_transforms", registry._transforms.copy())
    write_the_reader_s_files(DOCS / name)
    variables, ran = {}, 0
    for language, text in listings(DOCS / name):
        if named := re.search(r"^# (\S+\.(?:py|yaml))$", text, re.MULTILINE):
            Path(named[1]).parent.mkdir(parents=True, exist_ok=True)
            Path(named[1]).write_text(text)
        elif language == "python":
            exec(text, variables)
            printed, ran = capsys.readouterr().out, ran + 1
            for promised in re.findall(r"print\(.*\)  # (.*)", text):
                assert re.search(".*".join(map(re.escape, promised.split("..."))), printed), printed
        elif language == "toml":
            assert text in (REPOSITORY / "examples/stoker-digits/pyproject.toml").read_text()
        elif language == "bash":
            for words in commands(text):
                is_slow = words[0] == "torchrun" and not pytestconfig.getoption("full")
                if not is_slow and not ELSEWHERE.search(" ".join(words)):
                    run_command(words, cli, sweep)
                    ran += 1
        else:
            assert language in ("text", "csv")
    assert ran


def run_command(words, cli, sweep):
    program, *arguments = words
    if program == "torchrun":
        short = shortened([]) if "stoker" in arguments else []
        subprocess.run([sys.executable, "-m", "torch.distributed.run", *arguments, *short], check=True, timeout=400)
        return
    assert program == "stoker"
    if "-m" in arguments:
        process = sweep.start(*shortened(arguments))
        output, _ = process.communicate(timeout=400)
        assert process.returncode == 0, output
    else:
        cli(*shortened(arguments))


def test_every_guide_is_run():
    assert {str(page.relative_to(DOCS)) for page in DOCS.glob("guides/*.md")} <= {*QUICK, *SLOW}


@pytest.mark.full("composes many configs")
def test_commands_that_need_other_data_or_machines_at_least_compose():
    every = [words for page in PAGES for kind, text in listings(page) if kind == "bash" for words in commands(text)]
    chosen = [words for words in every if ELSEWHERE.search(line := " ".join(words)) and "resume=" not in line]
    assert chosen
    for words in chosen:
        overrides = [word.partition(",")[0] if "-m" in words else word for word in words if re.match(r"[^-].*=", word)]
        assert composition.plain(composition.compose(list(map(quoted, overrides))))["task"], words


def test_the_generated_pages_are_current(monkeypatch):
    steps = registry.registered().items()  # with those of other tests
    own = {name: [cls for cls in classes if cls.__module__.startswith("stoker.")] for name, classes in steps}
    own = {name: classes for name, classes in own.items() if classes}
    monkeypatch.setattr(registry, "registered", lambda: own)
    for path, text in runpy.run_path(str(DOCS / "write_reference.py"))["pages"]().items():
        assert text == path.read_text(), "Run: python docs/write_reference.py"


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_architecture_names_files_that_exist():
    paths = re.findall(r"`(\w+/[\w/]*(?:\.py)?)`", (DOCS / "architecture.md").read_text())
    assert len(paths) > 20
    assert [path for path in paths if not any((top / path).exists() for top in (REPOSITORY, CORE))] == []


def test_links_lead_to_a_file_and_a_heading_and_reach_every_page():
    reached, broken = {PAGES[0]}, []
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
            reached.add(target := (page.parent / file).resolve() if file else page)
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert broken == []
    assert set(PAGES) <= reached

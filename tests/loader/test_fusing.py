"""The one line fuses the data sets that it knows, and gives what `DataLoader` gives."""

import itertools
import pickle

import numpy as np
import PIL.Image
import PIL.ImageOps
import psutil
import pytest
import timm.data
import torch
from torch.utils import data as torch_data
from torchvision import transforms as v1
from torchvision.datasets import DatasetFolder, ImageFolder, folder

import stoker
from benchmarks.recipes import RECIPES, MultiCrop
from stoker.media.image.file import ImageFile
from tests.batches import assert_identical
from tests.pipeline.fuse.pictures import picture

LEVEL = 1 / 255 / 0.229


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """With the files on which a viewer and Pillow disagree."""
    root, exif = tmp_path_factory.mktemp("photos"), PIL.Image.Exif()
    exif[0x112] = 6
    for name in "ab":
        (root / name).mkdir()
    for number in range(3):
        picture(number).save(root / f"a/{number}.jpg")
    picture(3).save(root / "a/turned.jpg", exif=exif)
    picture(4).save(root / "b/progressive.JPEG", progressive=True, dpi=(72, 200))
    picture(5).convert("CMYK").save(root / "b/cmyk.jpg")
    picture(6).convert("L").save(root / "b/grey.jpg")
    (clear := picture(7)).putalpha(0)
    clear.save(root / "b/really_png.jpg", "PNG")
    return root


def datasets(root, transform):
    plain = ImageFolder(root, transform, lambda label: label + 5)
    yield plain
    yield torch_data.Subset(plain + DatasetFolder(root, folder.pil_loader, (".jpg",), transform), [9, -1, 3, 8])
    yield timm.data.ImageDataset(str(root), transform=transform)


@pytest.mark.parametrize("recipe", ["basic", "evaluation", "trivial_augment", "timm", "jitter"])
def test_a_fused_batch_is_within_a_level_of_the_unfused_one(root, recipe):
    for dataset in datasets(root, RECIPES[recipe]()):
        fused, plain = (stoker.Loader(dataset, batch_size=8, seed=1, num_workers=0, fuse=on) for on in (True, False))
        ((images, labels),), ((expected, own_labels),) = fused, plain
        assert (type(images), images.dtype, images.shape) == (torch.Tensor, expected.dtype, expected.shape)
        assert 0 < (images - expected).abs().mean() < LEVEL / 2 and labels.equal(own_labels)


@pytest.mark.parametrize("end", [[], [v1.CenterCrop(8)]])
@pytest.mark.parametrize("form", ["pillow", "tensor"])
def test_a_transform_may_use_its_canvas_again(root, form, end):
    canvas, pixels = PIL.Image.new("RGB", (20, 20)), torch.empty(3, 20, 20, dtype=torch.uint8)

    def draw(image):
        canvas.paste(image)
        return canvas if form == "pillow" else pixels.copy_(v1.PILToTensor()(canvas))

    floats = v1.ToTensor() if form == "pillow" else v1.ConvertImageDtype(torch.float32)
    dataset = ImageFolder(root, v1.Compose([draw, *end, floats]))
    ((images, _),), ((expected, _),) = stoker.Loader(dataset, 8, num_workers=0), torch_data.DataLoader(dataset, 8)
    torch.testing.assert_close(images, expected)


def test_files_that_pillow_opens_lazily_are_closed_one_by_one(root):
    counts = []

    def opened(path):
        counts.append(psutil.Process().num_fds())
        return PIL.Image.open(path)

    dataset = ImageFolder(root, v1.Compose([v1.CenterCrop(8), v1.ToTensor()]), loader=opened)
    list(stoker.Loader(dataset, batch_sampler=[[0] * 30], num_workers=0))
    assert len(counts) >= 30 and max(counts) - counts[0] < 5


def test_unfused_it_equals_torch_and_fused_it_leaves_the_data_set_as_it_was(root):
    dataset = ImageFolder(root, RECIPES["evaluation"]())
    before = pickle.dumps(dataset)
    assert_identical(list(stoker.Loader(dataset, batch_size=3, fuse=False)), list(torch_data.DataLoader(dataset, 3)))
    loader = stoker.Loader(dataset, batch_size=3, num_workers=0)
    assert len(list(loader)) == 3 and loader.dataset is dataset and pickle.dumps(dataset) == before


@pytest.mark.parametrize("collate_fn", [None, torch_data.default_collate])
@pytest.mark.parametrize("first", [[], [PIL.ImageOps.exif_transpose], [v1.Grayscale()]])
def test_every_kind_of_file_has_pillows_pixels(root, first, collate_fn):
    dataset = ImageFolder(root, v1.Compose([*first, v1.CenterCrop((80, 100)), v1.PILToTensor()]))
    ours = stoker.Loader(dataset, batch_size=4, collate_fn=collate_fn, num_workers=0)
    assert_identical(list(ours), list(torch_data.DataLoader(dataset, 4)))


def test_only_what_the_crop_covers_is_decoded(root, monkeypatch):
    parts, decode = [], ImageFile._decode
    monkeypatch.setattr(ImageFile, "_decode", lambda *given: parts.append(given[2:]) or decode(*given))
    dataset = ImageFolder(root, v1.Compose([v1.CenterCrop(10), v1.ToTensor()]))
    next(iter(stoker.Loader(dataset, num_workers=0)))
    assert parts == [(slice(40, 50), slice(55, 65))]


def test_a_users_own_views_share_one_decode_and_never_go_through_pillow(root, monkeypatch):
    decodes, decode = [], ImageFile._decode
    monkeypatch.setattr(ImageFile, "_decode", lambda *given: decodes.append(1) or decode(*given))
    (expected, _), (views, _) = (
        next(iter(stoker.Loader(ImageFolder(root, MultiCrop(on)), batch_size=3, num_workers=0, seed=0, fuse=on)))
        for on in (False, True)
    )
    assert len(decodes) == 3 and [view.shape[-1] for view in views] == [224] * 2 + [96] * 6
    assert all((own - other).abs().mean() < LEVEL for own, other in zip(views, expected, strict=True))


def test_a_users_own_transform_can_draw_on_its_picture_between_fused_ones(root):
    def marked(picture):
        before = stoker.fuse(v1.PILToTensor())(picture)
        picture.load()[0, 0] = 1, 2, 3
        return before, stoker.fuse(v1.PILToTensor())(picture), np.array(pickle.loads(pickle.dumps(picture)))

    dataset = ImageFolder(root, marked)
    assert_identical(list(stoker.Loader(dataset, num_workers=0)), list(torch_data.DataLoader(dataset)))


def test_batches_do_not_depend_on_the_workers_or_on_a_resume(root):
    def loader(workers):
        return stoker.Loader(
            ImageFolder(root, RECIPES["timm"]()), batch_size=2, shuffle=True, num_workers=workers, seed=3
        )

    first, second = loader(2), loader(1)
    seen = list(itertools.islice(first, 2))
    second.load_state_dict(first.state_dict())
    assert_identical([*seen, *second], list(loader(0)))


def test_data_sets_with_other_transforms_can_share_a_batch(root):
    ends = [v1.ToTensor()], [v1.ToTensor(), v1.Normalize([1], [2])], [v1.ToTensor(), v1.Lambda(torch.neg)]
    joined = torch_data.ConcatDataset([ImageFolder(root, v1.Compose([v1.CenterCrop(8), *end])) for end in ends])
    ours, theirs = stoker.Loader(joined, batch_size=5, num_workers=0), torch_data.DataLoader(joined, 5)
    torch.testing.assert_close(list(ours), list(theirs))


def test_bytes_travel_and_floats_are_made_on_the_device(root):
    loader = stoker.Loader(ImageFolder(root, RECIPES["timm"]()), batch_size=8, num_workers=0, seed=0, device="meta")
    ((images, labels),) = loader
    assert (images.is_meta, labels.is_meta, images.dtype, images.shape) == (True, True, torch.float32, (8, 3, 224, 224))
    sent = loader.epochs.engine.fetcher(next(loader.epochs.jobs(0))).batch[0]
    assert sent.pixels.dtype == torch.uint8 and len(sent.erasures.values)


def test_pictures_of_different_sizes_are_named(root):
    with pytest.raises(stoker.ConfigError, match=r"Cannot stack.*resizes"):
        list(stoker.Loader(ImageFolder(root, v1.Compose([PIL.ImageOps.exif_transpose, v1.ToTensor()])), batch_size=8))


def test_a_truncated_file_is_named_or_skipped(tmp_path):
    (tmp_path / "a").mkdir()
    for number in range(3):
        picture(number).save(tmp_path / f"a/{number}.jpg")
    (tmp_path / "a/1.jpg").write_bytes((tmp_path / "a/1.jpg").read_bytes()[:1500])
    dataset = ImageFolder(tmp_path, RECIPES["basic"]())
    with pytest.raises(stoker.DataError, match=r"1\.jpg"):
        list(stoker.Loader(dataset, batch_size=3, num_workers=0))
    ((images, _),) = stoker.Loader(dataset, batch_size=3, num_workers=0, on_error="skip", max_bad_fraction=0.5)
    assert len(images) == 2


def statistics(images):
    """Brightness, contrast, colourfulness and sharpness of each."""
    grey = images.mean(1)
    colour = (images[:, 0] - images[:, 1]).std((1, 2)) + (images[:, :2].mean(1) - images[:, 2]).std((1, 2))
    return torch.stack([grey.mean((1, 2)), grey.std((1, 2)), colour, grey.diff().abs().mean((1, 2))])


@pytest.mark.full("augments a thousand photographs twice")
@pytest.mark.parametrize("recipe", ["basic", "trivial_augment", "timm", "jitter"])
def test_a_thousand_photographs_have_the_originals_distribution(real, recipe):
    from scipy.stats import ks_2samp

    dataset = ImageFolder(real / "voc", RECIPES[recipe](), allow_empty=True)
    chosen = np.resize(np.arange(len(dataset)), 1000).tolist()
    torch.manual_seed(0)
    ours, theirs = (
        torch.cat([statistics(images) for images, _ in kind(dataset, batch_size=50, sampler=chosen)], 1)
        for kind in (stoker.Loader, torch_data.DataLoader)
    )
    assert min(ks_2samp(*pair).pvalue for pair in zip(ours, theirs, strict=True)) > 0.001

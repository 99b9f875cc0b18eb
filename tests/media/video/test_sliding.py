"""Clips that follow each other share a decoder, and have the pixels that they have alone."""

import multiprocessing

import numpy as np
import pytest

import stoker
from stoker.media.video import sliding
from stoker.media.video.color import Converter
from tests.media.video.test_faults import CODECS, damage
from tests.media.video_kinds import COUNT, KINDS
from tests.videos import numbers_shown, write_video


def read(video, numbers):
    return video.select(np.array(numbers)).read()


@pytest.mark.parametrize("kind", ["packed.avi", "pyramid.mp4", "edit_list.mp4", "hevc.mp4", "open_gop.ts"])
def test_clips_in_any_order_are_those_of_the_whole_video(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(sliding, "_FRAMES_AHEAD", 20)
    video, rng = stoker.Video.open(KINDS[kind](tmp_path / kind)), np.random.default_rng(0)
    flipped = video.warp(stoker.Window.flip(video.size))
    whole, first = video.read(), 0
    for _ in range(60):
        first = (first + rng.choice([0, 1, 2, 3, 5, 30])) % COUNT
        numbers = list(range(first, COUNT, rng.integers(1, 10)))[: rng.integers(1, 9)]
        is_flipped = rng.random() < 0.1
        assert read(flipped if is_flipped else video, numbers).equal(whole[:, numbers].flip([-1] * is_flipped))


@pytest.mark.parametrize("kind", ["one_keyframe.avi", "variable_rate.webm"])
def test_overlapping_windows_decode_a_frame_once_and_keep_only_the_last_window(tmp_path, monkeypatch, kind):
    video, converted, starts = stoker.Video.open(KINDS[kind](tmp_path / kind)), [], []
    convert, decode = Converter.__call__, sliding.decode
    read(video, [0])
    monkeypatch.setattr(Converter, "__call__", lambda *own: (converted.append(own[1]), convert(*own)))
    monkeypatch.setattr(sliding, "decode", lambda *own: starts.append(own[2][0]) or decode(*own))
    for first in range(1, 50, 3):
        assert numbers_shown(read(video, numbers := list(range(first, first + 11, 2)))) == numbers
        assert len(sliding.sliding._kept) == 11
    assert (starts, len(converted)) == ([1], 59)


def test_damage_between_two_windows_refuses_neither(tmp_path):
    damage(path := write_video(tmp_path / "a.avi", 72, *CODECS["mpeg4.avi"]), 35, "tail")
    video = stoker.Video.open(path)
    for numbers in ([28, 30], [30, 32], [32, 34], [34, 36], [36, 38]):
        assert numbers_shown(read(video, numbers)) == numbers
    with pytest.raises(stoker.DataError, match="near frame 35"):
        read(video, [35])


def test_a_forked_process_starts_a_decoder_of_its_own(tmp_path):
    video = stoker.Video.open(write_video(tmp_path / "a.avi", 9))

    def in_child():
        assert numbers_shown(read(video, [2, 3])) == [2, 3] and not sliding.sliding._kept

    read(video, [0, 1]), read(video, [1, 2])
    (child := multiprocessing.get_context("fork").Process(target=in_child)).start()
    child.join()
    assert child.exitcode == 0 and sliding.sliding._kept

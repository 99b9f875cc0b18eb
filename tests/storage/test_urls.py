import traceback

import pytest

import stoker
from stoker import storage

SECRET = "hunter2"
REFUSED = [
    f"memory://me:{SECRET}@bucket/a",
    f"memory://me:{SECRET}/x@bucket/a",
    f"memory://:{SECRET}@bucket/a.zip/b",
    f"memory://{SECRET}@bucket/a",
    f"memory://bucket/a.zip?X-Amz-Signature={SECRET}",
    f"memory://bucket/my file.jpg?a=1&token={SECRET}",
    f"memory://bucket/a.jpg?{SECRET * 3}",
    f"memory://bucket/a.zip#access_token={SECRET}",
    f"zip://a.jpg::memory://me:{SECRET}@bucket/a.zip",
    f"simplecache::memory://{SECRET}@bucket/a.zip",
    f"https:/me:{SECRET}@localhost/a.zip",  # what `Path` makes of a URL
]
CALLS = [
    storage.anchored,
    stoker.as_path,
    stoker.Cache,
    stoker.file_identity,
    stoker.FileFinder,
    stoker.Image.open,
    stoker.local_file,
    stoker.map_file,
    stoker.read_text,
    stoker.scan_folder,
    stoker.Video.open,
    storage.open_bytes,
    lambda url: storage.open_root(url, stoker.Cache("unused"), True),
    lambda url: storage.refuse_secrets(f"notes=[a, '{url}', b]"),
]


@pytest.mark.parametrize("url", REFUSED)
def test_a_url_with_a_secret_is_refused_and_not_repeated(url):
    for call in CALLS:
        with pytest.raises(stoker.ConfigError, match="must hold no password") as raised:
            call(url)
        assert SECRET not in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize(
    "text",
    [
        "hf://datasets/a/b@main/x",
        "abfs://container@account.dfs.core.windows.net/a",
        "sftp://me@host:22/data",
        "postgresql://me@host/runs",
        "http://localhost:9000/a@2x.png",
        "http://[::1]:9000/a@2x.png",
        "s3://bucket/year=2020/img?.jpg",
        "/data/me:you@home/a?b=c",
        "see https://example.com or write to me@example.com",
        pytest.param("://a:" * 10**5 + "://" + "?a" * 10**5, id="long"),
    ],
)
def test_text_without_a_secret_passes(text):
    assert storage.refuse_secrets(text) is None


def test_a_chain_of_urls_is_refused_with_the_spelling_that_works():
    with pytest.raises(stoker.ConfigError, match=r"Give one, which may lead into an archive"):
        stoker.as_path("zip://cat::memory://bucket/a.zip")

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import datasets
import pytest

from taskpick.spaces.catalog import fetch
from taskpick.spaces.catalog.entries import Entry, PinnedFile, catalog
from taskpick.spaces.errors import InputError
from taskpick.spaces.reading.read import read_examples
from taskpick.spaces.spec.data import DataReference

CONTENT = b"s1,s2,score\na b,c d,1.5\ne f,g h,3\n"
GOOD = (200, CONTENT, len(CONTENT))
BAD = {
    "ChunkedEncodingError": (200, CONTENT[:10], len(CONTENT)),
    "ended after 10 of": (200, CONTENT[:10], 10),
    "SHA-256": (200, CONTENT.upper(), len(CONTENT)),
    "longer than": (200, CONTENT * 2, len(CONTENT) * 2),
    "answered 503": (503, b"", 0),
}


@pytest.fixture(autouse=True)
def private_folders(monkeypatch, tmp_path):
    monkeypatch.setenv("TASKPICK_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("TASKPICK_DATA_DIR", str(tmp_path / "mirror"))
    monkeypatch.setenv("TASKPICK_OFFLINE", "1")
    monkeypatch.setattr(fetch, "RETRY_WAITS", (0, 0))


@pytest.fixture
def replies():
    return []


@pytest.fixture
def file(replies, monkeypatch, private_folders):
    """A file on a loopback server that gives `replies` in turn."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body, length = replies.pop(0)
            self.send_response(status)
            self.send_header("Content-Length", str(length))
            self.end_headers()
            self.wfile.write(body)

    monkeypatch.delenv("TASKPICK_OFFLINE")
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/train.csv"
        digest = hashlib.sha256(CONTENT).hexdigest()
        yield PinnedFile(path="toy/train.csv", url=url, size=len(CONTENT), sha256=digest, rows=2)
        server.shutdown()


@pytest.mark.parametrize("fault", BAD)
def test_a_bad_reply_is_retried(file, replies, tmp_path, fault):
    replies += [BAD[fault], GOOD]
    seen = []
    path = fetch.fetch_file(file, tmp_path / "out", lambda _, received: seen.append(received))
    assert (path.read_bytes(), seen[-1], replies) == (CONTENT, len(CONTENT), [])


@pytest.mark.parametrize("fault", BAD)
def test_bad_replies_leave_no_file(file, replies, tmp_path, fault):
    replies += [BAD[fault]] * 3
    with pytest.raises(fetch.NotAvailable, match=fault):
        fetch.fetch_file(file, tmp_path / "out")
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_a_name_is_downloaded_once_and_again_if_damaged(file, replies, monkeypatch):
    entry = Entry(about="", kind="similarity", licence="", credit="", files={"train": file})
    monkeypatch.setitem(catalog(), "toy", entry)
    replies += [GOOD, GOOD]
    for _ in range(2):
        assert read_examples(DataReference(use="toy")).examples.labels == [1.5, 3]
    assert len(replies) == 1
    fetch.find_file(file).write_bytes(CONTENT.replace(b"3", b"4"))
    assert read_examples(DataReference(use="toy")).examples.labels == [1.5, 3]


def test_the_mirror_is_used_first_and_checked(file, tmp_path):
    mirrored = tmp_path / "mirror" / file.path
    mirrored.parent.mkdir(parents=True)
    mirrored.write_bytes(CONTENT)
    assert fetch.find_file(file) == mirrored
    assert fetch.fetch_file(file, tmp_path / "carry").read_bytes() == CONTENT
    mirrored.write_bytes(CONTENT.upper())
    with pytest.raises(InputError, match="is not the catalog's file"):
        fetch.find_file(file)


def test_a_hub_entry_is_carried_in_a_folder(tmp_path, monkeypatch):
    columns = {"question1": ["a b", "c d"], "question2": ["e f", "g h"], "label": [0, 1]}
    splits = datasets.DatasetDict(train=datasets.Dataset.from_dict(columns))
    splits.save_to_disk(str(tmp_path / "mirror" / "hub" / "nyu-mll" / "glue" / "qqp"))
    fetch.fetch_entry(catalog()["qqp"], tmp_path / "carry")
    monkeypatch.setenv("TASKPICK_DATA_DIR", str(tmp_path / "carry"))
    assert read_examples(DataReference(use="qqp")).examples.labels == ["0", "1"]

import json
import threading
import tracemalloc
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from nearproof.align.statistics import stream_moments
from nearproof.errors import InputError
from nearproof.kinds.multilingual.data import layout, locate, official
from nearproof.kinds.multilingual.data.layout import Folder
from nearproof.kinds.multilingual.pools import Vectors
from nearproof.progress import silent

DOCUMENTS = "corpus/news/documents.jsonl"
QUERIES = "development/news/queries.jsonl"
QRELS = "development/news/qrels.jsonl"


def read(dataset):
    return Folder(dataset, 20).pools("development")[0]


def test_documents_rank_in_id_order_and_are_numbered_in_file_order(tmp_path):
    files = {
        "corpus/a/documents.jsonl": [{"id": name, "language": "en"} for name in "zxy"],
        "corpus/b/documents.jsonl": [{"id": name, "language": "fr"} for name in "qpr"],
        "development/b/queries.jsonl": [{"id": name, "language": "en"} for name in (1, 2, 3)],
        "development/b/qrels.jsonl": [
            {"query_id": query, "relevant_doc_ids": list(ids)}
            for query, ids in ((3, "r"), (1, "qq"), (2, "rp"))
        ],
    }
    for name, lines in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("\n".join(map(json.dumps, lines)))
        np.save((tmp_path / name).with_name("vectors.npy"), np.float16([[1], [2], [3]]))
    folder = Folder(tmp_path, 3)
    a, b = folder.pools("development")
    assert a.documents.values.tolist() == [[2], [3], [1]] and not len(a.queries)
    assert b.relevant.tolist() == [[1, -1], [0, 2], [2, -1]]
    assert folder.numbered([np.array([[0, 2]]), np.array([[0, -1]])]).tolist() == [[1, 0], [4, -1]]


def test_a_byte_order_mark_crlf_blank_lines_and_hidden_files_change_nothing(dataset):
    clean = read(dataset)
    for name in (DOCUMENTS, QUERIES, QRELS):
        text = (dataset / name).read_bytes().replace(b"\n", b"\r\n\r\n")
        (dataset / name).write_bytes(b"\xef\xbb\xbf" + text)
    (dataset / "train/._en.vectors.npy").write_bytes(b"junk")
    (dataset / "corpus/.ipynb_checkpoints").mkdir()
    assert np.array_equal(read(dataset).relevant, clean.relevant)
    assert np.array_equal(read(dataset).queries.languages, clean.queries.languages)


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        (QUERIES, b'"en"', b'"EN"', "unknown language code 'EN'.*en, fr, zh"),
        (QUERIES, b'"language"', b'"lang"', "queries.jsonl, line 1: language: Field required"),
        (DOCUMENTS, b"d000000001", b"d000000000", "line 2: the id 'd000000000' is given twice"),
        (DOCUMENTS, b"{", b'{"id": "x", "language": "en"}\n{', "90 rows, but .* lists 91"),
        (DOCUMENTS, b"{", b"\xff{", "Save it as UTF-8"),
        (DOCUMENTS, b"{", b"[{", "line 1: expected one JSON object a line"),
        (QRELS, b'["d', b'["x', "names 'x0.*which no document is"),
        (QRELS, b"q000000000", b"other", "no line for the query 'q000000000'"),
        ("corpus/news/vectors.npy", b"(90,", b"(99,", "cut short"),
        ("train/fr.vectors.npy", b"96)", b"48)", "48 dimensions, the first pool 96"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(dataset, name, old, new, message):
    (dataset / name).write_bytes((dataset / name).read_bytes().replace(old, new, 1))
    with pytest.raises(InputError, match=message):
        read(dataset)


@pytest.mark.parametrize("value", [0, np.nan, np.inf])
def test_a_bad_training_vector_is_named_by_its_row(dataset, monkeypatch, value):
    monkeypatch.setattr(layout, "BLOCK_BYTES", 4 * 96 * 10)
    np.load(dataset / "train/fr.vectors.npy", "r+")[37] = value
    with pytest.raises(InputError, match=r"fr\.vectors\.npy: row 37 is zero, or is not finite"):
        list(Folder(dataset, 20).texts(silent))


def test_training_vectors_are_never_held_whole(dataset, monkeypatch):
    monkeypatch.setattr(layout, "BLOCK_BYTES", 1 << 17)
    np.save(dataset / "train/en.vectors.npy", np.ones((50_000, 96), np.float16))
    folder = Folder(dataset, 20)
    tracemalloc.start()
    moments = stream_moments(folder.texts(silent))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert moments["en"].mean == pytest.approx(96**-0.5) and peak_bytes < 2 << 20


def test_a_folder_of_another_layout_is_refused(tmp_path):
    with pytest.raises(InputError, match="has no corpus/ folder"):
        locate(str(tmp_path), silent)


def test_the_download_asks_once_for_each_public_file_of_the_pinned_revision(
    tmp_path, monkeypatch, pools
):
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(self.path.encode())

    monkeypatch.setenv("NEARPROOF_CACHE", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        host = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(official, "URL", official.URL.replace("https://huggingface.co", host))
        try:
            folder = official.fetch(silent)
            official.fetch(silent)
        finally:
            server.shutdown()
    assert len(asked) == 2 * 2 + 2 * 3 + 2 * 10 * 2
    assert (folder / "probe/hi.vectors.npy").read_text() == (
        "/datasets/search-swe/Search-SWE/resolve/3635ca4269c1a1122c2da50187d0db42f3f73006"
        "/tasks/multilingual-vector-postprocessing/probe/hi.vectors.npy"
    )

    def sized(name, *sizes):
        documents, queries = (Vectors(np.ones((size, 1)), np.full(size, "en")) for size in sizes)
        return replace(pools[1][0], name=name, documents=documents, queries=queries)

    held_out = [sized("belebele", 4880, 7170), sized("xquad", 1440, 5832)]
    assert official.is_official(folder, held_out)
    assert not official.is_official(folder, held_out[:1])
    assert not official.is_official(tmp_path, held_out)

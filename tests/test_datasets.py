import hashlib
import shutil
import threading
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from dendropy_diversification import InputError, datasets
from dendropy_diversification.datasets import remote

CONTENT = {
    "birds": b"((a:1,b:1):1,c:2);",
    "primates": b"(a:1,b:1);",
    "dinosaurs": b"taxon,min_age,max_age\na,1,2\na,2,3\n",
}


@pytest.fixture(autouse=True)
def served(tmp_path, monkeypatch):
    """The folder that a loopback server offers in place of the real host."""
    folder = tmp_path / "served"
    handler = partial(SimpleHTTPRequestHandler, directory=folder)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(remote, "_HOST", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("DENDROPY_DIVERSIFICATION_DATA", str(tmp_path / "home"))
        yield folder
        server.shutdown()


def place(served, name):
    source = remote._SOURCES[name]
    path = served / source.repository / source.commit / source.path
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


@pytest.fixture
def small(served, monkeypatch):
    for name, content in CONTENT.items():
        place(served, name).write_bytes(content)
        source = replace(remote._SOURCES[name], sha256=hashlib.sha256(content).hexdigest())
        monkeypatch.setitem(remote._SOURCES, name, source)


def test_downloads_once(small, served, tmp_path):
    birds = datasets.fetch_birds()
    assert len(birds.data.leaf_nodes()) == 3
    assert birds.path.parent == tmp_path / "home"
    assert len(datasets.fetch_dinosaurs(tmp_path).data.occurrences) == 2
    shutil.rmtree(served)
    assert datasets.fetch_birds().path.read_bytes() == CONTENT["birds"]


def test_a_failed_download_says_what_to_put_where(small, served, tmp_path):
    place(served, "primates").unlink()
    with pytest.raises(OSError, match=r"Download http\S+primates_tree\.nex") as caught:
        datasets.fetch_primates(tmp_path)
    assert str(tmp_path / "primates.nex") in str(caught.value)
    (tmp_path / "primates.nex").write_bytes(CONTENT["primates"])
    assert datasets.fetch_primates(tmp_path).sampling_fraction == 233 / 367


def test_a_wrong_checksum_keeps_nothing(small, served, tmp_path):
    place(served, "birds").write_bytes(b"(a:1,b:2);")
    with pytest.raises(OSError, match="SHA256"):
        datasets.fetch_birds(tmp_path)
    assert not (tmp_path / "birds_6670.nex").exists()


def test_the_users_own_file_is_not_overwritten(small, tmp_path):
    (tmp_path / "primates.nex").write_text("mine")
    with pytest.raises(InputError, match="not the published file"):
        datasets.fetch_primates(tmp_path)
    assert (tmp_path / "primates.nex").read_text() == "mine"


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("birds", "trees/large/birds_6670.nex"),
        ("primates", "trees/primates.nex"),
        ("dinosaurs", "fossils/pbdb/dinoviz_preamble.csv"),
    ],
)
def test_addresses_and_checksums_are_those_of_the_real_files(shared, served, name, file):
    source = remote._SOURCES[name]
    entry = [file, "unmodified", f"github.com/{source.repository}", source.path, source.commit]
    assert "\t".join(entry) in (shared / "data/MANIFEST.tsv").read_text(encoding="utf-8")
    shutil.copy(shared / "data" / file, place(served, name))
    assert getattr(datasets, f"fetch_{name}")().credit == source.credit


def test_bundled_tree():
    depths = [tip.distance_from_root() for tip in datasets.load_tree().leaf_nodes()]
    assert len(depths) > 10
    assert min(depths) == pytest.approx(max(depths), rel=1e-5)


def test_bundled_fossils():
    assert datasets.load_fossils().occurrences["taxon"].nunique() > 10
    with pytest.raises(InputError, match="'tree', 'fossils'"):
        datasets.example_path("birds")

"""The hub is a small server on loopback, which holds one repository."""

import base64
import hashlib
import json
import pickle
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest
import safetensors.numpy
from huggingface_hub import constants

import glot_jax as gj
from glot_jax.saving.model_folder import push_folder
from tests import recipes, tiny

pytestmark = pytest.mark.filterwarnings("ignore:the backbone is the local folder")


class Hub(BaseHTTPRequestHandler):
    def do_POST(self):
        body, files = self.rfile.read(int(self.headers["Content-Length"])), self.server.files
        if self.path.endswith("/repos/create"):
            if self.server.is_private is None:
                self.server.is_private = json.loads(body)["visibility"] == "private"
            return self.reply({"url": f"{constants.ENDPOINT}/owner/head"})
        if "/preupload/" in self.path:
            listed = json.loads(body)["files"]
            return self.reply({"files": [file | {"uploadMode": "regular", "shouldIgnore": False} for file in listed]})
        for change in map(json.loads, body.splitlines() if "/commit/" in self.path else ()):
            if change["key"] == "file":
                files[change["value"]["path"]] = base64.b64decode(change["value"]["content"])
            elif change["key"] == "deletedFile":
                del files[change["value"]["path"]]
        self.reply({"commitUrl": f"{constants.ENDPOINT}/owner/head/commit/{self.commit}", "commitOid": self.commit})

    def do_GET(self):
        path, files = urlsplit(self.path).path, self.server.files
        if "/owner/head" not in path:
            return self.reply({"error": "Repository not found"}, 404)
        if "/resolve/" in path:
            name = path.split("/resolve/")[1].partition("/")[2]
            return self.reply(files[name]) if name in files else self.reply({"error": "Entry not found"}, 404)
        if "/tree/" in path and self.commit not in path and "/main" not in path:
            return self.reply({"error": "Revision not found"}, 404)
        if "/tree/" in path:
            return self.reply([{"type": "file", "path": n, "size": len(x), "oid": sha(x)} for n, x in files.items()])
        newest = self.server.unmirrored_commit or self.commit
        siblings = [{"rfilename": name} for name in files]
        self.reply({"id": "owner/head", "sha": newest, "private": self.server.is_private, "siblings": siblings})

    do_HEAD = do_GET

    @property
    def commit(self):
        return sha(repr(self.server.files).encode())

    def reply(self, content, status=200):
        body = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for header in {"Content-Length": len(body), "ETag": sha(body), "X-Repo-Commit": self.commit}.items():
            self.send_header(*header)
        if status == 404 and "/owner/head/resolve/" in self.path:
            self.send_header("X-Error-Code", "EntryNotFound")
        self.end_headers()
        is_cut = self.server.cuts_weights and self.path.endswith(".safetensors")
        self.wfile.write(b"" if self.command == "HEAD" or is_cut else body)

    def log_message(self, *details):
        pass


def sha(content):
    return hashlib.sha1(content).hexdigest()


@pytest.fixture
def hub(monkeypatch, tmp_path):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.files, address = {}, f"http://127.0.0.1:{server.server_port}"
    server.unmirrored_commit, server.cuts_weights, server.is_private = None, False, None
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    monkeypatch.setenv("HF_TOKEN", "made-up")
    monkeypatch.setattr(constants, "ENDPOINT", address)
    monkeypatch.setattr("huggingface_hub.hf_api.api.endpoint", address)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)
    yield server
    server.shutdown()
    server.server_close()


def test_a_backbone_loads_from_a_mirror_whose_index_is_ahead_of_its_files(hub, backbone):
    hub.files |= {file.name: file.read_bytes() for file in backbone.checkpoint.folder.iterdir()}
    hub.unmirrored_commit = sha(b"a later commit")
    mirrored = gj.Backbone.from_pretrained("owner/head")
    np.testing.assert_array_equal(mirrored.hidden_states(["w1 w2"])[0], backbone.hidden_states(["w1 w2"])[0])


def test_a_pickle_holds_no_path_into_the_cache(hub, backbone):
    hub.files |= {file.name: file.read_bytes() for file in backbone.checkpoint.folder.iterdir()}
    pickled = pickle.dumps(gj.Backbone.from_pretrained("owner/head"))
    assert constants.HF_HUB_CACHE.encode() not in pickled
    assert pickle.loads(pickled).digest == backbone.digest


def test_a_download_that_is_cut_ends_in_one_line(hub, backbone, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    hub.files |= {file.name: file.read_bytes() for file in backbone.checkpoint.folder.iterdir()}
    hub.cuts_weights = True
    with pytest.raises(gj.GlotError, match=r"^cannot load the model owner/head: the hub did not supply it in full.*$"):
        gj.Backbone.from_pretrained("owner/head")
    hub.cuts_weights = False
    assert gj.Backbone.from_pretrained("owner/head").digest == backbone.digest


def test_a_recipe_comes_from_the_hub_with_its_network_in_a_subfolder(hub, checkpoint, tmp_path):
    folder = recipes.save_old_layout(checkpoint, tmp_path / "model", subfolder="0_Transformer")
    hub.files |= {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*.*")}
    ours, expected = (
        gj.SentenceEncoder.from_pretrained(name).encode(recipes.TEXTS[:2]) for name in ("owner/head", folder)
    )
    np.testing.assert_array_equal(ours, expected)


def test_a_recipe_that_an_offline_cache_holds_in_part_is_refused(hub, checkpoint, tmp_path, monkeypatch):
    folder = recipes.save_old_layout(checkpoint, tmp_path / "model")
    hub.files |= {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*.*")}
    cached = gj.SentenceEncoder.from_pretrained("owner/head").backbone.checkpoint.folder
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert gj.SentenceEncoder.from_pretrained("owner/head").backbone.recipe.max_length == 12
    (cached / "sentence_bert_config.json").unlink()
    # Moved, since the hub's client keeps a listing in memory too.
    moved = shutil.copytree(tmp_path / "hub", tmp_path / "moved", ignore=shutil.ignore_patterns("trees"))
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(moved))
    with pytest.raises(gj.GlotError, match="did not say whether it has"):
        gj.SentenceEncoder.from_pretrained("owner/head")


def test_a_pushed_model_loads_by_name_and_replaces_the_last(hub, backbone, classifier):
    gj.SentenceEncoder(backbone).push_to_hub("owner/head")
    assert classifier.push_to_hub("owner/head").endswith("/owner/head")
    assert hub.is_private and len(hub.files) == 3 and "README.md" in hub.files
    texts = tiny.random_texts(3)
    pushed = gj.load("owner/head", backbone=backbone.name)
    np.testing.assert_array_equal(pushed.predict_proba(texts), classifier.predict_proba(texts))
    assert not any(Path(backbone.name).name.encode() in content for content in hub.files.values())
    with pytest.raises(gj.GlotError, match=r"trainer's machine.*backbone="):
        gj.load("owner/head")


def test_a_public_repository_is_pushed_to_only_on_request(hub, classifier):
    hub.is_private = False
    for unasked in ({}, {"private": None}):
        with pytest.raises(gj.GlotError, match=r"^owner/head is public.*private=False"):
            classifier.push_to_hub("owner/head", **unasked)
    assert not hub.files
    classifier.push_to_hub("owner/head", private=False)
    assert len(hub.files) == 3


def test_a_folder_of_format_2_is_pushed_without_its_rows_or_paths(hub, tmp_path):
    fixtures = Path(__file__).parents[1] / "fixtures"
    folder = shutil.copytree(fixtures / "format-2/kinds/tags", tmp_path / "run")
    (folder / "README.md").write_text("My notes")
    before = {file: file.read_bytes() for file in folder.iterdir()}
    push_folder(folder, "owner/head", private=True)
    assert before == {file: file.read_bytes() for file in folder.iterdir()}
    assert hub.files["README.md"] == b"My notes" and b"fixtures" not in hub.files["model.json"]
    (weights,) = (content for name, content in hub.files.items() if name.startswith("head-"))
    assert len(safetensors.numpy.load(weights)["familiar.units"]) <= 48 / 3
    expected = json.loads((folder / "expected.json").read_text())
    found = gj.load("owner/head", backbone=fixtures / "format-1/backbone").predict_proba(expected["inputs"])
    assert tiny.relative_error(found, expected["answers"]) < 1e-5


@pytest.mark.parametrize("reachable", [True, False])
def test_a_name_that_the_hub_cannot_supply(hub, reachable, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda seconds: None)  # The hub's client waits between its tries.
    if not reachable:
        hub.shutdown()
        hub.server_close()
    for opener in (gj.load, gj.Backbone.from_pretrained):
        with pytest.raises(gj.GlotError, match="the hub did not supply it"):
            opener("owner/absent")


def test_a_push_says_when_a_model_has_so_few_rows_that_it_points_to_them(hub, classifier):
    with pytest.warns(gj.GlotWarning, match=r"trained on only \d+ rows"):
        classifier.push_to_hub("owner/head")

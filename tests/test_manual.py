"""The examples of the README and the docs, as they are written. Folders with the hub's names hold tiny models."""

import json
import re
import shlex
import shutil
from contextlib import ExitStack, chdir
from importlib import import_module
from pathlib import Path

import pandas as pd
import pytest
import typer
import yaml

import glot_jax as gj
from glot_jax import runtime
from glot_jax.cli import main
from glot_jax.evaluation import compare
from glot_jax.model_config import ModelConfig
from tests import tiny
from tests.runtime.serving import glot_serve

pytestmark = pytest.mark.usefixtures("two_folds")

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "BUILD.md", *sorted((ROOT / "docs").glob("*.md"))]
TEXTS, LABELS = tiny.reviews(96)
# These need the hub, and have tests of their own on stand-ins.
ONLINE = ("push_to_hub", "mteb.get_tasks")
# A page's first `glot serve` is run on a free port, which takes the place of this one.
SERVER = "http://127.0.0.1:8080"


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def commands(page):
    """All but the server, which would not return."""
    lines = (line for example in examples(page, "sh") for line in example.splitlines())
    found = [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("glot ")]
    return [command for command in found if command[0] != "serve"]


def run(command):
    with pytest.raises(SystemExit) as ending:
        main(command)
    assert ending.value.code == 0, command


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    """Checkpoints with heads of their own."""
    reranker = tmp_path_factory.mktemp("reranker")
    tiny.save_checkpoint(reranker, head="AutoModelForSequenceClassification", num_labels=1)
    return {"cross-encoder/ms-marco-MiniLM-L6-v2": reranker}


@pytest.fixture
def folder(checkpoint, sentence_encoder, llama, tuned, tmp_path, short_default_budget, monkeypatch):
    monkeypatch.setattr(gj, "read_task", lambda *_: (TEXTS, LABELS))
    models = {"google-bert/bert-base-uncased": checkpoint, "sentence-transformers/all-MiniLM-L6-v2": sentence_encoder}
    tables = {
        "data/lambada/test.jsonl": [{"text": text} for text in TEXTS],
        "requests.jsonl": [
            {"text": text, "spans": spans, "intent": label}
            for text, spans, label in zip(*tiny.marked(len(LABELS)), LABELS, strict=True)
        ],
        "scifact/corpus.jsonl": [{"_id": f"d{row}", "text": text} for row, text in enumerate(TEXTS)],
        "scifact/queries.jsonl": [{"_id": "q", "text": TEXTS[0]}],
        "scifact/test.jsonl": [{"query-id": "q", "corpus-id": "d0", "score": 1}],
    }
    with chdir(tmp_path):
        chat = shutil.copytree(llama.name, tmp_path / "chat")
        (chat / "chat_template.jinja").write_text("{{ messages[0].content }}")
        decoders = {"openai-community/gpt2": llama.name, "HuggingFaceTB/SmolLM2-135M-Instruct": chat}
        for name, model in (models | decoders | tuned).items():
            Path(name).parent.mkdir()
            Path(name).symlink_to(model)
        for name, rows in tables.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text("\n".join(map(json.dumps, rows)))
        reviews = pd.DataFrame({"text": TEXTS, "label": LABELS})
        reviews.to_csv("reviews.csv", index=False)
        reviews[["text"]].to_csv("new.csv", index=False)
        yield


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page, "python")], ids=lambda page: page.name)
def test_a_pages_python_runs(page, folder, backbone):
    if any(example.startswith("glot serve") for example in examples(page, "sh")):
        pytest.importorskip("uvicorn", reason="the page needs the extra serve")
    pairs, scores = tiny.scored_pairs(96)
    names = {
        "__name__": __name__,
        "backbone": backbone,
        "texts": TEXTS,
        "labels": LABELS,
        "pairs": pairs,
        "scores": scores,
    }
    with ExitStack() as servers:
        address = None
        for language, example in re.findall(r"```(\w+)\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL):
            if language == "sh" and example.startswith("glot serve") and address is None:
                _, address = servers.enter_context(glot_serve(*shlex.split(example, comments=True)[2:]))
            elif language == "python" and not any(call in example for call in ONLINE):
                assert address or SERVER not in example, "the page asks a server that it has not started"
                exec(example.replace(SERVER, address or SERVER), names)


@pytest.mark.parametrize("poolers", [["glot"], pytest.param(compare.POOLERS, marks=pytest.mark.large)])
def test_the_readmes_commands_run(folder, monkeypatch, poolers):
    designs = compare._configs(poolers, (), ModelConfig(gj.poolers.MeanConfig()))
    monkeypatch.setattr(compare, "_configs", lambda *_: designs)
    for command in commands(ROOT / "README.md"):
        run(command)
    assert pd.read_csv("labelled.csv")["prediction"].tolist() == LABELS


def test_the_labelling_guide_leads_from_no_labels_to_a_saved_model(folder):
    truth, asked = dict(zip(TEXTS, LABELS, strict=True)), []
    Path("classes.txt").write_text(examples(ROOT / "docs/guide-labelling.md", "text")[0])
    pd.DataFrame({"id": range(len(TEXTS)), "text": TEXTS}).to_excel("unlabelled.xlsx", index=False)
    for command in commands(ROOT / "docs/guide-labelling.md"):
        run(command)
        if command[0] == "suggest":
            sheet = pd.read_excel(command[-1])
            assert sheet["label"].isna().all()
            sheet.assign(label=sheet["text"].map(truth)).to_excel(command[-1], index=False)
            asked += sheet["text"].tolist()
    assert len(asked) == len(set(asked)) == gj.load("run").report_["labels"]["labelled_rows"] == 40
    assert pd.read_excel("labelled.xlsx")["prediction"].tolist() == gj.load("run").predict(TEXTS).tolist()


def test_the_second_months_guide_finds_a_new_class_and_releases_a_model_that_knows_it(folder, capsys):
    pytest.importorskip("onnxruntime", reason="the guide needs the extra export")
    usual, labels = tiny.reviews(260, seed=1)
    strange = tiny.new_topic(50)
    truth = dict(zip(usual, labels, strict=True)) | dict.fromkeys(strange, "new")
    mislabelled = usual[0]
    pd.DataFrame({"text": usual[:60], "label": ["bad", *labels[1:60]]}).to_csv("labelled.csv", index=False)
    pd.DataFrame({"text": usual[60:140]}).to_csv("may.csv", index=False)
    pd.DataFrame({"text": usual[140:220] + strange[:30]}).to_csv("june.csv", index=False)
    sample = usual[220:] + strange[30:]
    pd.DataFrame({"text": sample, "label": map(truth.get, sample)}).to_csv("sample.csv", index=False)

    printed = {}
    for command in commands(ROOT / "docs/guide-second-month.md"):
        # Folds and a trained head are other tests' business.
        run([*command, "--pooler", "mean", "--max-epochs", "1"] if command[0] == "train" else command)
        printed[command[0]] = capsys.readouterr().out
        if command[0] == "drift":
            sheet = pd.read_excel(command[-1])
            assert sheet["text"].isin(strange).mean() > 0.8
            sheet.assign(label=sheet["text"].map(truth)).to_excel(command[-1], index=False)
        if command[0] == "audit":
            sheet = pd.read_excel(command[-1])
            assert mislabelled in sheet["text"][:5].tolist()
            sheet.assign(correction=sheet["text"].map({mislabelled: "good"})).to_excel(command[-1], index=False)
    assert printed["drift"].startswith("The texts have changed")
    assert "so release it" in printed["evaluate"]
    assert runtime.load("served").predict(strange[-1:]).tolist() == ["new"]


@pytest.mark.large
def test_the_span_guides_commands_run(folder):
    for command in commands(ROOT / "docs/guide-spans.md"):
        run(command)
    assert set(runtime.load("shipped").predict(TEXTS)) == {"intent", "slots"}
    assert pd.read_json("tagged.jsonl", lines=True)["prediction"].map(len).any()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_sites_menu_has_every_page():
    listed = re.findall(r"\S+\.md$", (ROOT / "mkdocs.yml").read_text(encoding="utf-8"), re.MULTILINE)
    assert {ROOT / page for page in listed} == {*PAGES, ROOT / "CHANGELOG.md", *ROOT.glob("docs/*/*.md")}


def test_the_reference_names_all_of_gj():
    """Its names are imported lazily, so the site's builder cannot find them by itself."""
    listed = re.search(r"members: (\[.*?\])", (ROOT / "docs/api.md").read_text(encoding="utf-8"), re.DOTALL)[1]
    assert set(yaml.safe_load(listed)) == set(gj.__all__) - {"arach", "graphs", "poolers", "__version__"}


def test_the_papers_commands_take_the_options_that_the_manual_gives():
    lines = (line for page in PAGES for example in examples(page, "sh") for line in example.splitlines())
    papers = tuple(f"python -m experiments.{name} " for name in ("glot", "ilse", "arach", "heads"))
    found = [shlex.split(line, comments=True)[2:] for line in lines if line.startswith(papers)]
    assert len(found) >= 3
    for module, *options in found:
        command = import_module(f"{module}.__main__").PAPER.command()
        typer.main.get_command(command).make_context(module, options)


def test_the_citation_has_this_version_and_the_three_papers():
    citation = yaml.safe_load((ROOT / "CITATION.cff").read_bytes())
    assert citation["version"] == gj.__version__
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    cited = {paper["url"].rpartition("/")[2] for paper in citation["references"]}
    assert cited == set(re.findall(r"arXiv (\d+\.\d+)", readme))

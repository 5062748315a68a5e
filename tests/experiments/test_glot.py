"""GLOT's experiments on tiny models and data, and the parts of them that decide what a figure means."""

import mteb
import pytest
from datasets import Dataset, DatasetDict

import glot_jax as gj
from experiments import scoring
from experiments.glot import page, retrieval, search
from experiments.glot.__main__ import PAPER
from experiments.pages.results import Run
from tests.experiments.commands import check_experiment, run_command, saved_cells
from tests.experiments.rows import LABELS, PAIRS, TEXTS, write_data

MEAN = 'poolers=["mean"]'
ONLY_MEAN = '--set untrained=["mean"]'
# The options that make each experiment brief.
BRIEF = {
    "protocol": '--task cola --set baselines=["mean"] --set taus=[]',
    "imdb": "--small --set baselines=[] --set train_rows=30 --set test_rows=20",
    "noise": '--small --set poolers=["glot"] --set task="leaky-0.02" --set train_rows=40',
    "ablations": '--small --set changes={"tau":[0.5]}',
    "search": "--small --set cells=1",
    "fair-scores": f"--task cola --set {MEAN}",
    "fair-noise": f'--task fair-0.2 --set {MEAN} --set task="fair-0.02" --set train_rows=40',
    "fair-retrieval": f'--small --set {MEAN} --set floored=["mean"]',
}
# Identical texts have cosines of 1, which rounding alone would rank.
SCORED = [row for row in PAIRS if row["score"] < 5]


@pytest.fixture
def folder(tmp_path, short_default_budget):
    write_data(write_data(tmp_path / "data"), {"sts12/test": SCORED})
    return tmp_path


@pytest.mark.parametrize("name", BRIEF)
@pytest.mark.large
def test_an_experiment_keeps_the_commands_promises(name, checkpoint, folder):
    found = check_experiment(PAPER, name, f"--model {checkpoint} {BRIEF[name]}", folder, "noise" not in name)
    assert name != "imdb" or "a sample of 30 rows, scored on a sample of 20" in found.section


@pytest.mark.filterwarnings("ignore:.*superseded")
def test_on_samples_of_mteb_the_untrained_row_is_the_backbones_own_score(backbone, checkpoint, folder):
    found = check_experiment(PAPER, "mteb", f"--model {checkpoint} --small --set poolers=[]", folder)
    (cell,) = (cell for name, cell in found.cells.items() if "mean, untrained" in str(name))
    pairs, scores = [(row["sentence1"], row["sentence2"]) for row in SCORED], [row["score"] for row in SCORED]
    assert cell["STS12"] == pytest.approx(gj.SentenceEncoder(backbone, "mean").score(pairs, scores), abs=1e-3)
    assert cell["SciFact"] == 1  # Each query is its document.
    assert "Not run: RedditClustering, AskUbuntuDupQuestions, TwitterSemEval2015, SummEval." in found.section


def load_stand_in(task, **_):
    """Rows in the layout of the task's type. Each text is paired with itself, or with its neighbour."""
    labels, others = [int(label == "good") for label in LABELS], TEXTS[1:] + TEXTS[:1]
    partners = [same if label else other for same, other, label in zip(TEXTS, others, labels, strict=True)]
    pairs = {"sentence1": TEXTS, "sentence2": partners}
    by_type = {
        "Classification": {"text": TEXTS, "label": labels},
        "Clustering": {"sentences": [TEXTS[:2] * 20], "labels": [[0, 1] * 20]},
        "STS": pairs | {"score": labels},
        "PairClassification": pairs | {"labels": labels},
        "Summarization": {
            "text": TEXTS[:1],
            "human_summaries": [TEXTS[:1]],
            "machine_summaries": [TEXTS[:3]],
            "relevance": [[5, 1, 2]],
        },
    }
    if task.metadata.type in by_type:
        task.dataset = DatasetDict(dict.fromkeys(["train", "test"], Dataset.from_dict(by_type[task.metadata.type])))
    else:
        task.queries, task.relevant_docs = {"test": {"q": TEXTS[1]}}, {"test": {"q": {"1": 1}}}
        task.corpus = {"test": {str(number): text for number, text in enumerate(TEXTS[:3])}}
        if task.metadata.type == "Reranking":
            task.top_ranked = {"test": {"q": ["0", "1"]}}
    task.data_loaded = True


@pytest.mark.large
@pytest.mark.filterwarnings("ignore:.*(superseded|deprecated)")
def test_after_ms_marco_mteb_scores_all_seven_tasks(checkpoint, folder, monkeypatch):
    write_data(folder / "data", {"msmarco/train": [row | {"query": row["anchor"]} for row in PAIRS]})
    for name in retrieval.MTEB:
        monkeypatch.setattr(type(mteb.get_task(name)), "load_data", load_stand_in)
    run_command(PAPER, folder, "mteb", "--model", checkpoint, "--set", MEAN, "--set", "untrained=[]")
    cell = saved_cells(folder)[f"msmarco-{checkpoint.name}", "mean (rate 2e-05, 4 layers, τ 0.3), seed 0"]
    assert {*cell} == {*retrieval.MTEB} and all(-1 <= score < 1.001 for score in cell.values())
    # Any encoder that gives equal texts equal vectors gets these right.
    for name in ("SciFact", "RedditClustering", "AskUbuntuDupQuestions", "TwitterSemEval2015"):
        assert cell[name] == pytest.approx(1), name


def test_mteb_follows_the_authors_recipe_unless_it_is_changed(checkpoint, folder, monkeypatch):
    given = []
    monkeypatch.setattr(scoring, "fill", lambda record, variants, *_: given.append(variants))
    write_data(folder / "data", {"msmarco/train": [row | {"query": row["anchor"]} for row in PAIRS]})
    for changes in ([], ["--set=learning_rate=0.001", "--set=gnn_layers=1", "--set=tau=0.5"]):
        run_command(PAPER, folder, "mteb", "--model", checkpoint, *changes)
    for variants, expected in zip(given, [(2e-5, 4, 0.3), (1e-3, 1, 0.5)], strict=True):
        glot = variants["glot" + retrieval.Recipe(*expected).suffix]
        assert (glot["training"].learning_rate, glot["pooler"].gnn_layers, glot["pooler"].tau) == expected
        assert [own["pooler"] for own in variants.values() if own.get("projection") is False] == ["cls", "mean", "max"]
    with pytest.raises(gj.GlotError, match="each of untrained must be one of cls, mean, max"):
        retrieval._as_they_are(["glot"])


@pytest.mark.large
def test_the_cost_table_counts_what_each_way_trains(backbone, checkpoint, folder, monkeypatch):
    monkeypatch.setattr("experiments.benchmarks.timing.in_own_process", lambda work, *given: work(*given))
    options = f'--model {checkpoint} --set batches=1 --set ways=["glot","lora"]'
    glot, lora = check_experiment(PAPER, "cost", options, folder, reads_data=False).cells.values()
    pooler = scoring.count_parameters(gj.poolers.GlotConfig(), backbone)
    assert glot["parameters"] == pooler["parameters"] + 2 * (pooler["width"] + 1)
    assert "pass_seconds" in glot and "pass_seconds" not in lora and lora["parameters"] < glot["parameters"]


@pytest.mark.large
@pytest.mark.filterwarnings("ignore::glot_jax.GlotWarning")
def test_the_graphs_share_is_timed_on_a_mask_and_on_an_edge_list(llama, folder, monkeypatch):
    monkeypatch.setattr("experiments.glot.timings.DENSE_LIMIT", 32)
    found = check_experiment(PAPER, "graph-share", f"--model {llama.name} --set lengths=[32,48]", folder, False)
    assert "| 32 tokens | 48 tokens |" in found.section


@pytest.mark.parametrize("number", search.sample_cells(3))
def test_the_controls_have_as_many_parameters_as_glot(number, backbone):
    poolers = [search.pooler_of(method, search.GRID[number], backbone) for method in search.METHODS]
    glot, no_edges, mlp = (scoring.count_parameters(pooler, backbone)["parameters"] for pooler in poolers)
    assert glot == no_edges <= mlp < 1.02 * glot


def test_the_searchs_table_shows_the_best_cell_beside_its_own_fresh_seeds():
    def cell(score):
        return {"best_epoch": score, "last_epoch": score - 0.1, "parameters": 1, "cell": search.GRID[0]._asdict()}

    scores = {"glot": [0.5, 0.7], scoring.NO_EDGES: [0.6, 0.4]}
    cells = {search.trial_name(method, n): cell(x) for method in scores for n, x in enumerate(scores[method])}
    cells |= {scoring.cell_name(search.fresh_name(scoring.NO_EDGES, n), 100): cell(x) for n, x in enumerate([0.3, 0.9])}
    column = page._searched(Run({}, cells), scoring.NO_EDGES, [0, 1])
    assert list(column.values())[:4] == ["60.0", "30.0", "20.0", "50.0"]
    assert (
        column["`glot` − this, cell by cell"].startswith("+10.0") and column["Cells where `glot` is ahead"] == "1 of 2"
    )

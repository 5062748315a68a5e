"""Whether a cell fits a machine. Most tests give the compiler's counts, which take long to find."""

import re
from functools import partial

import jax
import pytest
import transformers
import typer

import glot_jax as gj
from experiments import dry_run, paper, programs, records, scoring
from experiments.estimates import Architecture, Design, Model, heads_cost
from experiments.footprints import Footprint
from experiments.glot import ablations, retrieval, search
from experiments.machines import Machine
from experiments.options import Setup
from glot_jax.backbones.packing import Shape
from glot_jax.training import runs
from tests import tiny

# Of Llama3-8B without its output head, in bfloat16. transformers counts 7,504,924,672 parameters.
WEIGHTS = 2 * 7.5049e9
COUNTS = {programs.BlockPass: 1e9, programs.HeadStep: 0.2e9, programs.AdaptingStep: 20e9}


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Only a config. Its two blocks are as large as Llama3-8B's 32, and far quicker to trace."""
    sizes = {"hidden_size": 4096, "num_key_value_heads": 8, "vocab_size": 128256, "intermediate_size": 280576}
    transformers.LlamaConfig(num_hidden_layers=2, **sizes).save_pretrained(folder := tmp_path_factory.mktemp("large"))
    return str(folder)


def given(program):
    return COUNTS[type(program)]


@pytest.fixture
def command(large, tmp_path, monkeypatch, capsys):
    """Of a paper with a head and LoRA. It gives the status, the output, the cells run and the programs compiled."""
    ran, compiled = [], []

    def count(asked):
        compiled.extend(asked := list(asked))
        return {program: given(program) for program in asked}

    def run(setup, task, poolers):
        record = setup.record_for(None, f"scores/{task}", None)
        variants = {name: {"name": name} for name in poolers}
        scoring.fill(record, variants, 1, lambda settings, seed: ran.append(settings["name"]) or {}, [])

    listed = paper.sizes([large], ["imdb"], poolers=["lora", "glot"], seeds=1)
    app = paper.Paper("Test", [paper.Experiment("only", "", run, lambda _: [], heads_cost, listed, [])]).command()
    monkeypatch.setattr(dry_run, "compiled_bytes", count)
    monkeypatch.setattr(jax, "clear_caches", lambda: None)

    def command(options, here=None):
        ran.clear(), compiled.clear()
        if here:
            monkeypatch.setattr(Machine, "here", lambda: Machine.described(here))
        status = app(["--out", str(tmp_path / "out"), *options.split()], standalone_mode=False)
        return status or 0, "".join(capsys.readouterr()), list(ran), list(compiled)

    return command


def test_the_dry_run_says_which_cells_fit_another_machine(command):
    status, printed, ran, _ = command("--dry-run --machine devices=8,memory=16,read=0.5")
    assert status == 1 and not ran and "In bfloat16, on one host of 8 ×" in printed
    # Two shards of the weights, and the step.
    assert f"lora: {(WEIGHTS / 2 + 20e9) / 1e9:.1f} GB a device" in printed
    assert re.search(r"lora: .*DOES NOT FIT: it needs about 27.5 GB on each device, which has 16.0 GB", printed)
    # 25,000 texts of 270 tokens of 8,192 bytes are read in each of ten epochs.
    assert re.search(rf"glot: .* a host, {25_000 * 270 * 8192 * 10 / 0.5e9 / 60:.0f} min to read the store\n", printed)
    status, printed, *_ = command("--dry-run --machine memory=80,disk=40")
    assert status == 0 and "Every cell fits" in printed and re.search("glot: .* computed live", printed)


def test_a_model_that_cannot_be_reached_fails_the_dry_run(command, large, tmp_path):
    status, printed, *_ = command(f"--dry-run --machine memory=80 --model {large} --model {tmp_path / 'absent'}")
    assert status == 1 and "absent cannot be estimated" in printed and "In all" not in printed


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--machine memory=80", "only for --dry-run"),
        ("--dry-run --machine devices=8", "needs each device's memory"),
        ("--dry-run --machine v5e-8", "takes memory, devices"),
        ("--dry-run --machine memory=16,devices=0.5", "whole number above 0 for devices"),
        ("--dry-run --machine memory=nan", "number above 0 for memory"),
        ("--dtype float16", "dtype"),
    ],
)
def test_a_wrong_machine_is_refused(command, options, message):
    with pytest.raises(typer.BadParameter, match=message):
        command(options)


def test_a_run_refuses_only_the_cells_that_do_not_fit_and_says_so_first(command):
    status, printed, ran, _ = command("--dtype bfloat16", here="memory=24")
    assert (status, ran) == (1, ["glot"]) and printed.index("will leave out lora") < printed.index("is unfinished")
    assert command("--dtype bfloat16 --no-memory-check")[::2] == (0, ["lora"])
    assert command("--dtype bfloat16")[::2] == (0, [])
    status, printed, ran, compiled = command("--dtype float32")
    assert (status, ran, compiled) == (1, [], []) and "the weights alone need 30.0 GB" in printed


def test_a_run_compiles_nothing_for_cells_that_fit_with_room_to_spare(command):
    assert command("", here="memory=1000")[2:] == (["lora", "glot"], [])


def test_a_cell_goes_by_the_design_whose_name_says_most():
    part = records.Part(shortages={"lora": None, "lora, rank 64": "too large", "glot": "so is this"})
    cells = ["lora, seed 0", "lora, rank 64, seed 0", "glot, tau 0.2, seed 1", "glottal"]
    assert list(map(part.shortage, cells)) == [None, "too large", "so is this", None]
    with_settings = ["lora, rank 64 with learning_rate 0.001, seed 0", "glot (rate 2e-05, 4 layers, τ 0.3), seed 0"]
    assert list(map(part.shortage, with_settings)) == ["too large", "so is this"]
    assert Design.named("lora, rank 64").adapt == gj.Lora(64)


def test_glots_heads_are_sized_at_the_depth_that_an_experiment_trains(large):
    model = Model.of(Architecture.read(large, "bfloat16"))

    def depths(cost):
        return {design.pooler.gnn_layers for design in cost.designs if design.name.startswith("glot")}

    assert depths(retrieval.cost(model, "msmarco", ["adapool", "glot"], **retrieval.ON_MTEB._asdict())) == {4}
    assert depths(retrieval.cost(model, "msmarco", ["glot"], floored=[])) == {2}
    assert depths(search.cost(model, "cola", cells=8)) == {4}
    assert depths(search.cost(model, "cola", cells=1)) == {2}


def test_each_ablation_is_sized_by_its_own_settings(large):
    cost = partial(ablations.cost, Model.of(Architecture.read(large, "bfloat16")), "cola")
    designs = cost({"gnn_layers": [6], "gnn_width": [512]}).designs
    assert {design.name: (design.pooler.gnn_layers, design.pooler.gnn_width) for design in designs} == {
        "glot": (2, 256),
        "glot, no edges": (2, 256),
        "glot, gnn_layers 6": (6, 256),
        "glot, gnn_width 512": (2, 512),
    }
    for wrong, message in (({"gnn_layer": [6]}, "each of changes"), ({"gnn_layers": 6}, "a list of values")):
        with pytest.raises(gj.GlotError, match=message):
            cost(wrong)


def test_the_ceiling_of_a_wide_head_is_above_its_count(llama):
    architecture, pooler = Architecture.read(llama.name, "float32"), gj.poolers.GlotConfig(gnn_width=8192)
    step = programs.HeadStep(architecture=architecture, shape=Shape(8, 32), devices=1, shards=1, pooler=pooler)
    assert 1e9 < step.count() < step.ceiling()


def test_experiments_take_the_dtype_of_the_device(command, tmp_path, monkeypatch):
    monkeypatch.setattr("glot_jax.devices.nvidia_generation", lambda: 9)
    with jax.default_matmul_precision(None):
        command("--no-memory-check")
        assert Setup(model="any").dtype == "bfloat16"
    (file,) = (tmp_path / "out" / "scores").glob("*.json")
    assert records.read_record(file)["settings"]["dtype"] == "bfloat16"


def test_the_peak_holds_the_weights_the_resident_states_and_the_hosts_copies(large):
    footprint = partial(Footprint, architecture=Architecture.read(large, "bfloat16"))
    one, sixteen = Machine.described("memory=80"), Machine.described("devices=8,hosts=2,memory=80,host_memory=100")
    few, many = (footprint(Design.named("glot", rows=rows, tokens=100), machine=one) for rows in (0, 10_000))
    assert many.peak(given).device - few.peak(given).device == 10_000 * 100 * 8192
    # A pass of 16,384 tokens, with two calls' states in flight.
    assert few.peak(given).device == pytest.approx(WEIGHTS + 1e9 + 2 * 16384 * 8192, rel=1e-4)
    full = footprint(Design(adapt=gj.FullFineTuning()), machine=sixteen)
    assert "on the host, which has 100.0 GB" in full.shortage(given)
    assert [program.devices for program in full.programs] == [8, 16] and full.programs[1].room == 20e9


def test_a_heads_count_is_that_of_the_step_that_a_fit_runs(llama, monkeypatch):
    class Launched(Exception):
        pass

    def launch(program, layout, *arguments):
        raise Launched(layout, arguments[-1].shape[-1], train_steps.lower(program, layout, *arguments).compile())

    train_steps = runs.train_steps
    monkeypatch.setattr(runs, "train_steps", launch)
    monkeypatch.setattr(programs, "_CLASSES", 2)
    pooler, training = gj.poolers.AdaPoolConfig(), gj.Training(floor=False, held_out=0.1)
    with pytest.raises(Launched) as launched:
        gj.TextClassifier(llama, pooler, training=training).fit(*tiny.reviews(96))
    (shape,), _, real = launched.value.args
    architecture = Architecture.read(llama.name, "float32")
    step = programs.HeadStep(architecture=architecture, shape=shape, devices=1, shards=1, pooler=pooler)
    memory = real.memory_analysis()
    assert step.count() == pytest.approx(memory.temp_size_in_bytes + memory.output_size_in_bytes, rel=0.1)
    assert step.ceiling() > step.count()


@pytest.mark.large
@pytest.mark.parametrize("adapt", [gj.Lora(), gj.FullFineTuning(), gj.TopBlocks(6)], ids=repr)
def test_an_adapting_steps_bytes_are_the_compilers_and_are_kept(adapt, tmp_path, monkeypatch):
    sizes = {"hidden_size": 512, "intermediate_size": 1792, "num_attention_heads": 8, "vocab_size": 16000}
    transformers.LlamaConfig(num_hidden_layers=6, **sizes).save_pretrained(tmp_path)
    architecture = Architecture.read(str(tmp_path), "bfloat16")
    step = programs.AdaptingStep(
        architecture=architecture, shape=Shape(32, 32), devices=4, shards=2, adapt=adapt, room=0
    )
    whole = programs.in_child(step.count, JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="4")
    found = programs.compiled_bytes([step])
    assert found[step] == whole < step.ceiling()
    monkeypatch.setattr(programs, "in_child", None)
    assert programs.compiled_bytes([step]) == found

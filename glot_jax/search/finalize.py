"""From a search's winner to the model that answers: the refit, the floor, the calibration and the estimate."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from flax import nnx
from jaxtyping import Float

from glot_jax.graphs.weights import constant
from glot_jax.hosts import json_from_first_host
from glot_jax.model import Head, Model
from glot_jax.search.driver import Search
from glot_jax.search.estimate import Estimate, estimate, with_untested_rows
from glot_jax.search.floors import JudgedFloor
from glot_jax.search.trials import HeadTrial, has_diverged
from glot_jax.states.dataset import Dataset, Examples
from glot_jax.tasks.base import Task
from glot_jax.tasks.calibration import Calibration
from glot_jax.training.checkpoints import DivergedError
from glot_jax.training.evaluate import Pass, score
from glot_jax.training.initialise import sample_examples, sample_states

# Of the sample from which `unfamiliarity` learns. Through an adapter, each row costs a pass of the blocks.
_MOST_SAMPLE_ROWS, _MOST_ROWS_TO_COMPUTE, _MOST_UNLABELLED_ROWS = 4096, 512, 2048


class Final(NamedTuple):
    trial: HeadTrial
    floor: JudgedFloor | None
    model: Model
    # With any thresholds.
    task: Task
    calibration: Calibration
    # None where no rows are held out.
    estimate: Estimate | None
    train_rows: int
    pooler_figures: dict[str, float]
    # Of some training rows; None for a sentence encoder or a tagger.
    vectors: Float[np.ndarray, "rows width"] | None


def finalize(search: Search, trial: HeadTrial, *, refit: bool) -> Final:
    """A floor learns from all the rows, and after folds so does the head. With `refit` it does after one split too."""
    trained, task = trial.trained, search.task
    config = trained.candidate.config
    dataset, floor = search.dataset_for(config), search.floor(config)
    if trial.share and trial.alone is not None:
        _refuse_if_diverged(trial, task, trial.alone.figures["loss"], dataset.held_out)

    model, fold = trained.model, dataset.folds[0]
    if trial.share and (refit or len(dataset.folds) > 1) and len(dataset.usable) > len(fold.train):
        fold = dataset.whole
        training = replace(search.training_for(config), max_epochs=trained.best_epoch, patience=None)
        model = next(search.train([trained.candidate._replace(stage="refit")], dataset, [fold], training)).model
    if trial.share and not len(fold.held_out) and not task.gives_vectors:
        sample = sample_examples(model, dataset, fold)
        outputs = np.nan_to_num(Pass(dataset, sample).outputs(model), nan=np.inf).clip(-1e9, 1e9)
        _refuse_if_diverged(trial, task, score(task, outputs, sample, scales=False).figures["loss"], sample)

    calibration, expected = Calibration(), None
    if trial.blended is not None:
        calibration = Calibration._make(json_from_first_host(list(trial.blended.calibration)))
        found = estimate(task, dataset.held_out, trial.blended, search.choices(trial), search.rule, len(dataset.folds))
        if len(dataset.folds) > 1 and task.has_one_label:
            untested = dataset.usable[~np.isin(dataset.usable.numbers, dataset.held_out.numbers)]
            found = with_untested_rows(found, task, trial.blended, dataset.held_out, untested)
        expected = Estimate._make(json_from_first_host(list(found)))
    figures = {}
    if trained.history:
        figures = model.head.pooler.report_figures(partial(sample_states, model, dataset, fold))
    head = _answering_head(search, trial, model.head, floor, calibration.temperature)
    return Final(
        trial=trial,
        floor=floor,
        model=Model(head, model.layers, model.reads_layer_means, model.adapter),
        task=task.calibrated(calibration),
        calibration=calibration,
        estimate=expected,
        train_rows=len(fold.train if trial.share else dataset.usable),
        pooler_figures=figures,
        vectors=None if task.gives_vectors or task.answers_tokens else _sample_vectors(model, dataset, floor),
    )


def _answering_head(
    search: Search, trial: HeadTrial, head: Head, judged: JudgedFloor | None, temperature: float
) -> Head:
    """A copy, on its floor, and with the temperature in its weights."""
    head = nnx.clone(head)
    output_layers = [head.output]
    if judged is not None:
        backbone = search.dataset.corpus.reader.backbone
        floor = trial.trained.candidate.config.floor(backbone, search.task, head, trial.share)
        floor.share.set_value(constant(trial.share))
        floor.scale.set_value(constant(trial.scale))
        judged.baseline.fill(floor)
        head.floor = nnx.data(floor)
        output_layers.append(floor.baseline)
    if temperature != 1:
        for layer in output_layers:
            nnx.update(layer, jax.tree.map(lambda x: constant(np.asarray(x) / temperature), nnx.state(layer)))
    return head


def _refuse_if_diverged(trial: HeadTrial, task: Task, loss: float, examples: Examples) -> None:
    if has_diverged(task, loss, examples):
        guessing = task.guessing_loss(examples.targets, examples.weights)
        raise DivergedError(
            f"training ended at a loss of {loss:.3g}, where guessing has {guessing:.3g}; "
            f"try a lower learning rate than {trial.trained.learning_rate:.3g}"
        )


def _sample_vectors(model: Model, dataset: Dataset, floor: JudgedFloor | None) -> Float[np.ndarray, "rows width"]:
    """The floor's vectors if there is one, since training forgets what does not tell its classes apart."""
    most = _MOST_SAMPLE_ROWS if model.adapter is None else _MOST_ROWS_TO_COMPUTE
    sample = dataset.usable[np.random.default_rng(0).permutation(len(dataset.usable))[:most]]
    if floor is None:
        return Pass(dataset, sample).features(model).reshape(len(sample), -1)
    names, unlabelled = floor.guide
    vectors = floor.baseline.inputs.vectors(sample)
    if len(unlabelled):
        return np.concatenate([vectors, unlabelled[:_MOST_UNLABELLED_ROWS]])[:most]
    if names is not None and not len(sample):
        return names
    return vectors.reshape(len(sample), -1)

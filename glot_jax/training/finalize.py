"""From a search's winner to the model that answers: the refit, the floor and the calibration."""

from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np
from flax import nnx
from jaxtyping import Float

from glot_jax.devices import json_from_first_host
from glot_jax.graphs.weights import constant
from glot_jax.model import Model
from glot_jax.states.dataset import Dataset, Examples
from glot_jax.tasks.base import Task
from glot_jax.tasks.classification import Labelling
from glot_jax.tasks.embedding import Embedding
from glot_jax.training.calibration import Calibration, calibrate
from glot_jax.training.checkpoints import DivergedError
from glot_jax.training.evaluate import Pass, score
from glot_jax.training.floor import Baseline
from glot_jax.training.initialise import pooler_figures, sample_examples
from glot_jax.training.search import Search, Trial, guessing_loss, has_diverged

# With fewer held-out rows than this, a floor that stands alone is calibrated by cross-validation instead.
_ENOUGH_ROWS = 500
# Of the sample from which `unfamiliarity` learns. Through an adapter, each row costs a pass of the blocks.
MOST_SAMPLE_ROWS, _MOST_ROWS_TO_COMPUTE = 4096, 512


class Final(NamedTuple):
    trial: Trial
    model: Model
    # With any thresholds.
    task: Task
    calibration: Calibration
    train_rows: int
    pooler_figures: dict[str, float]
    # Of some training rows; None for a sentence encoder.
    vectors: Float[np.ndarray, "rows width"] | None


def finalize(search: Search, trial: Trial, *, refit: bool) -> Final:
    """With `refit`, the head trains again with the held-out rows as well, as a floor always does."""
    trained, task = trial.trained, search.task
    config = trained.candidate.config
    dataset, baseline = search.dataset_for(config), search.baseline(config)
    if trial.share and trial.alone is not None:
        _refuse_if_diverged(trial, task, trial.alone.figures["loss"], dataset.held_out)
    model = trained.model
    is_refitted = refit and bool(trial.share) and len(dataset.usable) > len(dataset.train)
    if is_refitted:
        training = replace(search.training_for(config), max_epochs=trained.best_epoch, patience=None)
        again = trained.candidate._replace(name=f"{trained.candidate.name}, refit")
        model = next(search.train([again], dataset.for_refit(), training)).model
    if trial.share and (is_refitted or trial.alone is None) and not isinstance(task, Embedding):
        sample = sample_examples(model, dataset)
        outputs = np.nan_to_num(Pass(dataset, sample).outputs(model), nan=np.inf).clip(-1e9, 1e9)
        _refuse_if_diverged(trial, task, score(task, outputs, sample, scales=False).figures["loss"], sample)

    figures = pooler_figures(model, dataset)
    vectors = None if isinstance(task, Embedding) else _sample_vectors(model, dataset, baseline)
    calibration = Calibration._make(json_from_first_host(list(_calibration(search, trial, baseline))))
    head = nnx.clone(model.head)
    if baseline is not None:
        floor = config.floor(dataset.corpus.reader.backbone, task, head, trial.share)
        floor.share.set_value(constant(trial.share))
        floor.scale.set_value(constant(trial.scale))
        baseline.fill(floor)
        head.floor = nnx.data(floor)
    if calibration.temperature != 1:
        for layer in [head.output] if head.floor is None else [head.output, head.floor.baseline]:
            nnx.update(
                layer, jax.tree.map(lambda x: constant(np.asarray(x) / calibration.temperature), nnx.state(layer))
            )

    model = Model(head, model.layers, model.reads_layer_means, model.adapter)
    rows = len(dataset.usable if refit else dataset.train)
    return Final(trial, model, calibration.task(task), calibration, rows, figures, vectors)


def _calibration(search: Search, trial: Trial, baseline: Baseline | None) -> Calibration:
    has_few_rows = len(search.dataset.held_out) < _ENOUGH_ROWS
    if baseline is not None and not trial.share and has_few_rows and isinstance(search.task, Labelling):
        examples, logits = baseline.out_of_fold()
        return calibrate(search.task, logits, examples.targets, examples.weights, search.training.calibrate)
    return trial.blended.calibration if trial.blended else Calibration()


def _refuse_if_diverged(trial: Trial, task: Task, loss: float, examples: Examples) -> None:
    if has_diverged(task, loss, examples):
        raise DivergedError(
            f"training ended at a loss of {loss:.3g}, where guessing has {guessing_loss(task, examples):.3g}; "
            f"try a lower learning rate than {trial.trained.learning_rate:.3g}"
        )


def _sample_vectors(model: Model, dataset: Dataset, baseline: Baseline | None) -> Float[np.ndarray, "rows width"]:
    """The floor's vectors if there is one, since training forgets what does not tell its classes apart."""
    most = MOST_SAMPLE_ROWS if model.adapter is None else _MOST_ROWS_TO_COMPUTE
    sample = dataset.usable[np.random.default_rng(0).permutation(len(dataset.usable))[:most]]
    vectors = Pass(dataset, sample).features(model) if baseline is None else baseline.vectors(sample)
    return vectors.reshape(len(sample), -1) if len(sample) else vectors

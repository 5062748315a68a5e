"""Sentence vectors from a frozen backbone, for similarity and retrieval."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any, Self, cast

import jax
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Float
from sklearn.base import TransformerMixin
from sklearn.exceptions import NotFittedError

from glot_jax.adapters import Adaptation
from glot_jax.arach.plugins import Plugin
from glot_jax.backbones.backbone import Backbone, BackboneLike, as_backbone
from glot_jax.backbones.own_head import head_name
from glot_jax.backbones.recipe import Recipe, has_recipe
from glot_jax.errors import GlotError, GlotWarning, check_integer
from glot_jax.estimators.arguments import RandomState, further_rows, task_settings, weighted
from glot_jax.estimators.base import Folder, HeadEstimator
from glot_jax.explain.attribution import explain
from glot_jax.explain.explanation import Explanation
from glot_jax.fitting.job import AUTO
from glot_jax.model import has_weights
from glot_jax.pipeline import Pipeline
from glot_jax.poolers.base import PoolerConfig
from glot_jax.poolers.of_checkpoint import RecipeConfig
from glot_jax.saving.fitted import Fitted
from glot_jax.tables.beir import Collection, pair_collection, read_beir
from glot_jax.tables.labels import as_scores
from glot_jax.tables.reading import inputs_of, is_table, scored_rows
from glot_jax.tasks.base import Rows
from glot_jax.tasks.embedding import Contrastive, Embedding, Similarity
from glot_jax.tasks.metrics import search, similarity_metrics
from glot_jax.text.answers import VectorAnswers
from glot_jax.text.inputs import as_list, as_pairs, as_rows, as_texts
from glot_jax.text.vectors import pair_cosines, similarities
from glot_jax.training.config import Training
from glot_jax.training.loop import Callback

_NO_GAIN = (
    "the held-out rows do not show training to be clearly better than the untrained vectors, so the encoder "
    "gives those; Training(floor=False) keeps the trained head"
)
_NO_PAIRS = "nothing was trained, since these are single texts, and an encoder learns from pairs"

Pairs = Iterable[Sequence[str]]
Scores = Iterable[float] | None


class _Similarity:
    """An encoder's own similarity function; and, called on the class, the cosine."""

    def __get__(self, encoder: "SentenceEncoder | None", kind: type) -> Callable[..., Float[np.ndarray, "..."]]:
        return similarities if encoder is None else partial(similarities, function=encoder.similarity_fn_name)


class SentenceEncoder(TransformerMixin, HeadEstimator):
    """Turns texts into vectors whose cosine says how alike they are. A pooler without weights needs no `fit`.

    Args:
        backbone: A `Backbone`, or the hub name or folder of one; or None, to train on your own `States`.
        pooler: A pooler's name, its config, or "auto", which chooses among a few on the training rows. By default a
            sentence-transformers checkpoint follows its own recipe, and any other backbone takes the mean.
        adapt: `TopBlocks`, `Lora` or `FullFineTuning`, to train a copy of a part of the backbone as well.
        training: How to train; by default `Training()`.
        max_length: The most tokens that the backbone reads at once; by default 512, or its own limit if lower.
        prompt: Goes before each text, as in "query: "; or around it, where it holds {text}.
        long_texts: "windows" reads all of a text, in overlapping windows of `max_length` tokens; "cut" reads its start.
            By default a text is cut only under a paper's preset or a sentence-transformers recipe.
        plugin: A decoder's states are read under this plug-in, such as `Arach(offset=-0.5)`.
        projection: Whether `fit` learns a linear map of the pooled vectors, as GLOT does and ILSE does not.
        random_state: Seeds the held-out split, the first weights and the order of the batches. None draws a seed.
        progress: Whether to show progress bars; by default in a terminal or a notebook only.

    Attributes:
        model_: The backbone and the head as one `Model`.
        history_: For each epoch, the training loss and the held-out loss and metrics.
        report_: The rows and epochs used, and what the pooler reports.

    Examples:
        ```python
        encoder = gj.SentenceEncoder(backbone, pooler="mean")
        vectors = encoder.encode(texts)
        encoder.similarity(vectors[:2], vectors)  # An array [2, texts].
        ```
    """

    def __init__(
        self,
        backbone: BackboneLike | None,
        pooler: str | PoolerConfig | None = None,
        *,
        adapt: Adaptation | str | None = None,
        training: Training | None = None,
        max_length: int | None = None,
        prompt: str | None = None,
        long_texts: str | None = None,
        plugin: Plugin | None = None,
        projection: bool = True,
        random_state: RandomState = 0,
        progress: bool | None = None,
    ) -> None:
        self.backbone = backbone
        self.pooler = pooler
        self.adapt = adapt
        self.training = training
        self.max_length = max_length
        self.prompt = prompt
        self.long_texts = long_texts
        self.plugin = plugin
        self.projection = projection
        self.random_state = random_state
        self.progress = progress

    @classmethod
    def from_pretrained(
        cls, name: Folder, *, revision: str | None = None, dtype: DTypeLike | None = None, progress: bool | None = None
    ) -> Self:
        """Opens a sentence-transformers checkpoint, to give the vectors of `SentenceTransformer(name).encode`.

        It follows the checkpoint's own recipe: the length limit, lower-casing, prompts, pooling, dense layers,
        normalising and the similarity function. A part of it that is not supported is refused by name. So is a
        checkpoint with a head of its own, such as a cross-encoder, since the vectors would leave that head out.

        Args:
            name: The checkpoint's hub name or folder.
            revision: For a hub name, a branch, tag or commit; by default the main branch.
            dtype: What the backbone computes in: "float32" or "bfloat16"; by default the one that suits the device.
            progress: Whether to show progress bars; by default in a terminal or a notebook only.

        Returns:
            An encoder that needs no `fit`.
        """
        backbone = Backbone.from_pretrained(name, revision=revision, dtype=dtype)
        if head := head_name(backbone.checkpoint):
            raise GlotError(
                f"{name} has a head of its own ({head}), and its vectors would leave that out; "
                'open it with gj.load, or ask for those vectors with SentenceEncoder(name, "mean")'
            )
        encoder = cls(backbone, RecipeConfig.name, progress=progress)
        encoder._ready()
        return encoder

    def fit(
        self,
        pairs: Pairs,
        scores: Scores = None,
        *,
        validation: Any = None,
        sample_weight: Iterable[float] | None = None,
        checkpoints: Folder | None = None,
        callback: Callback | None = None,
    ) -> Self:
        """Trains each pair's cosine towards its score; or, without scores, by contrast with the batch's other rows.

        The first loss is the squared error, and the second is symmetric InfoNCE, as in the GLOT paper.

        Args:
            pairs: Pairs of texts. Without scores, each row is an anchor, its positive, and then any hard negatives.
                Single texts train nothing, which is warned of.
            scores: One for each pair, in any range. Higher means more alike.
            validation: The rows to choose the epoch on: (pairs, scores), (pairs, None) or a table. Or the fraction of
                `pairs` to hold out for that. By default a small set of scored pairs is cross-validated.
            sample_weight: Each row's weight in the loss, [rows]. A row of weight 0 is left out.
            checkpoints: A folder or a bucket's address, with which the same call resumes an interrupted run.
            callback: Is given a dictionary after each epoch: "candidate", which names the head that is training;
                "epoch", from 1; and the figures of `history_`.

        Returns:
            This estimator, fitted.
        """
        settings = self._checked_settings(validation)
        pairs, scores = scored_rows(pairs, scores)
        pairs = as_rows(pairs, "pairs")
        if pairs and all(isinstance(row, str) for row in pairs):
            self._check_needs_no_fit()
            warnings.warn(_NO_PAIRS, GlotWarning, stacklevel=2)
            return self
        rows = Rows(as_pairs(pairs, longer=scores is None), None if scores is None else as_list(scores, "scores"))
        kind = Contrastive if scores is None else Similarity
        own_settings = task_settings(settings.training, projection=bool(self.projection))
        rows, weights = weighted(kind.from_rows(rows, own_settings).checked(rows), sample_weight)
        task = kind.from_rows(rows, own_settings)
        if is_table(validation):
            validation = scored_rows(validation, None)
        if isinstance(validation, tuple | list) and (
            len(validation) != 2 or (validation[1] is None) != (scores is None)
        ):
            like = "None" if scores is None else "scores"
            raise GlotError(f"validation must be (pairs, {like}), like the training rows")
        extra = further_rows(task, validation, "validation")
        if extra is not None and len(extra.inputs) < 2:
            raise GlotError(f"validation needs at least two pairs; found {len(extra.inputs)}")
        fitted = self._fit(settings, task, rows, weights, extra, checkpoints, callback)
        if not fitted.pipeline.head.share:
            warnings.warn(_NO_GAIN, GlotWarning, stacklevel=2)
        return self._adopt(fitted)

    def encode(
        self,
        texts: str | Iterable[str],
        *,
        batch_size: int | None = None,
        normalise: bool = False,
        progress: bool | None = None,
        prompt: str | None = None,
        prompt_name: str | None = None,
        normalize_embeddings: bool = False,
        truncate_dim: int | None = None,
    ) -> Float[np.ndarray, "*texts width"]:
        """Computes a vector for each text.

        Args:
            texts: A text, or several.
            batch_size: The most texts to read at once. By default they are packed by their tokens, which is quicker.
            normalise: Makes each vector's length 1.
            progress: Whether to show a progress bar; by default as the encoder's own setting says.
            prompt: A prompt in place of the encoder's own; "" for none.
            prompt_name: The name of one of the checkpoint's `prompts`, to use likewise.
            normalize_embeddings: sentence-transformers' name for `normalise`.
            truncate_dim: Keep only this many dimensions, before any `normalise`.

        Returns:
            An array [texts, width]; for a string, [width].
        """
        for name, size in (("batch_size", batch_size), ("truncate_dim", truncate_dim)):
            if size is not None:
                check_integer(name, size, 1)
        checked = self._backbone_inputs([texts] if isinstance(texts, str) else texts)
        pipeline, answers = self.pipeline_, self.answers_
        pipeline = pipeline.with_prompt(answers.chosen_prompt(pipeline.config.prompt, prompt, prompt_name))
        outputs = pipeline.outputs(checked, self.progress if progress is None else progress, batch_size)
        vectors = answers.vectors(outputs, normalise or normalize_embeddings, truncate_dim)
        return vectors[0] if isinstance(texts, str) else vectors

    def transform(self, X: Iterable[str]) -> Float[np.ndarray, "texts width"]:
        """Encodes texts as a step of a scikit-learn `Pipeline`.

        Args:
            X: Several texts.

        Returns:
            An array [texts, width]; or a table, after `set_output`.
        """
        return self.encode(self._backbone_inputs(X))

    def fit_transform(self, X: Iterable[str], y: Any = None) -> Float[np.ndarray, "texts width"]:
        """Does what `transform` does: a `Pipeline` does not train the encoder.

        Args:
            X: Several texts.
            y: Is not read.

        Returns:
            An array [texts, width].
        """
        self._check_needs_no_fit()
        return self.transform(X)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Names the columns of `transform`, as `set_output` and `ColumnTransformer` need.

        Args:
            input_features: Is not read.

        Returns:
            "sentenceencoder0", "sentenceencoder1" and so on, as scikit-learn names a transformer's own features.
        """
        prefix, width = type(self).__name__.lower(), self.encode([]).shape[1]
        return np.array([f"{prefix}{column}" for column in range(width)], object)

    def encode_query(self, texts: str | Iterable[str]) -> Float[np.ndarray, "*texts width"]:
        """Encodes queries, under the checkpoint's prompt for them if it has one.

        Args:
            texts: A text, or several.

        Returns:
            An array [texts, width]; for a string, [width].
        """
        return self.encode(texts, prompt=self.answers_.prompt_for("query"))

    def encode_document(self, texts: str | Iterable[str]) -> Float[np.ndarray, "*texts width"]:
        """Encodes documents, under the checkpoint's prompt for them if it has one.

        Args:
            texts: A text, or several.

        Returns:
            An array [texts, width]; for a string, [width].
        """
        return self.encode(texts, prompt=self.answers_.prompt_for("document"))

    @property
    def prompts(self) -> dict[str, str]:
        """The named prompts of the recipe that it follows, if any."""
        return dict(self.pipeline_.recipe.prompts)

    @property
    def similarity_fn_name(self) -> str:
        """What `similarity` computes: "cosine", unless an untrained encoder follows a recipe that names another."""
        recipe = self._untrained_recipe() if self.pooler in (None, RecipeConfig.name, RecipeConfig()) else None
        return recipe.similarity if recipe else "cosine"

    similarity = _Similarity()
    """`similarity(a, b)` compares each of the vectors [m, width] with each of [n, width], and gives [m, n]."""

    def evaluate(self, pairs: Pairs, scores: Scores = None) -> dict[str, float]:
        """Scores the vectors on pairs.

        Args:
            pairs: Pairs of texts. Without scores, each row is an anchor, its positive, and then any negatives.
            scores: One for each pair. Higher means more alike.

        Returns:
            "spearman" and "pearson", the correlations of the cosines with the scores. Without scores, nDCG@10 and
            recall, as each anchor looks for its positive among all positives and negatives.
        """
        pairs, scores = scored_rows(pairs, scores)
        rows = as_pairs(pairs, longer=scores is None)
        if not rows:
            raise GlotError("there are no pairs to evaluate on")
        if scores is None:
            return self.search(pair_collection(rows))
        return similarity_metrics(as_scores(scores, len(rows)), pair_cosines(self.encode(_flat(rows))))

    def score(self, pairs: Pairs, scores: Scores = None) -> float:
        """Scores the vectors with one number, as scikit-learn's searches need.

        Args:
            pairs: Pairs of texts. Without scores, each row is an anchor, its positive, and then any negatives.
            scores: One for each pair. Higher means more alike.

        Returns:
            Spearman's correlation; or, without scores, nDCG@10.
        """
        return next(iter(self.evaluate(pairs, scores).values()))

    def evaluate_retrieval(self, folder: Folder, split: str = "test") -> dict[str, float]:
        """Scores the vectors on a search of a collection.

        Args:
            folder: A collection in BEIR's layout: corpus.jsonl, queries.jsonl and the judgements.
            split: Which judgements to use.

        Returns:
            "ndcg@10", "recall@1", "recall@10" and "recall@100", as fractions.
        """
        return self.search(read_beir(Path(folder).expanduser(), split))

    def explain(self, text: str) -> Explanation:
        """Shows which tokens and layers a text's vector is made of.

        Args:
            text: One text.

        Returns:
            An `Explanation`. Print it, plot it, or let a notebook show it.
        """
        return explain(self.pipeline_, as_texts([text]))

    def keep_states(self, texts: Iterable[str] | Pairs) -> int:
        """Stores the states of texts that will be read again, as when several heads are scored on them.

        Args:
            texts: Texts or pairs.

        Returns:
            How many tokens went through the backbone. It is 0 if the cache held them all or has no room for
            them, and with `adapt`.
        """
        rows = as_list(texts, "texts")
        flat = as_texts(rows) if all(isinstance(row, str) for row in rows[:1]) else _flat(as_pairs(rows, longer=True))
        return self.pipeline_.store(flat, self.progress)

    def search(self, collection: Collection) -> dict[str, float]:
        """Serves the rest of the library, and may change."""
        return search(collection, self.encode_query, self.encode_document, self.similarity)

    @property
    def takes_named_prompts(self) -> bool:
        """Not where one prompt serves all texts: the user's own, or the one that it was trained under."""
        return self.answers_.takes_named_prompts

    @property
    def answers_(self) -> VectorAnswers:
        """Serves the rest of the library, and may change."""
        recipe = self._untrained_recipe()
        if recipe is None:
            return VectorAnswers(prompts=self.prompts)
        return VectorAnswers(
            prompts=self.prompts,
            takes_named_prompts=self.pipeline_.config.prompt == recipe.default_prompt,
            similarity=recipe.similarity,
            truncate_dim=recipe.truncate_dim,
        )

    def __sklearn_is_fitted__(self) -> bool:
        try:
            return self._ready() is not None
        except NotFittedError:
            return False

    def _check_needs_no_fit(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise GlotError(
                "this encoder has weights to train, which needs pairs of texts, and these are single texts; "
                "to train a pooler on labels, take a TextClassifier"
            )

    def _untrained_recipe(self) -> Recipe | None:
        """The recipe, where it alone makes the vectors."""
        pipeline = self.pipeline_
        is_trained = has_weights(pipeline.trained) and pipeline.head.share
        if is_trained or not pipeline.config.pooler.is_of_checkpoint:
            return None
        return pipeline.recipe

    def _pooler(self, backbone: Backbone | None) -> str | PoolerConfig:
        if self.pooler is not None:
            return self.pooler
        return RecipeConfig.name if isinstance(backbone, Backbone) and has_recipe(backbone.checkpoint) else "mean"

    def _backbone_inputs(self, texts: Any) -> list[str]:
        return as_texts(inputs_of(texts, pairs=False))

    def _ready(self) -> Fitted:
        if hasattr(self, "report_"):
            return self._fitted
        # Kept, so that the backbone loads once; and built anew if the settings have changed since.
        settings = (
            self.backbone,
            self.pooler,
            self.adapt,
            self.max_length,
            self.prompt,
            self.long_texts,
            repr(self.plugin),
            self.training,
        )
        if getattr(self, "_unfitted_settings", None) != settings:
            with jax.core.eval_context():  # Its first use may be under a user's `jit`.
                self._unfitted = self._without_training()
            self._unfitted_settings = settings
        seed = self.random_state if isinstance(self.random_state, Integral) else 0
        return Fitted(
            pipeline=self._unfitted, training=self.training or Training(), random_state=int(seed), report={}, history=[]
        )

    def _without_training(self) -> Pipeline:
        if self.pooler == AUTO or self.adapt is not None or self.backbone is None:
            raise NotFittedError('an encoder with adapt, with no backbone, or with the pooler "auto", needs fit first')
        backbone = as_backbone(self.backbone)
        training, task = self.training or Training(), Embedding(projection=False)
        settled = self._config(training, backbone).with_first_token_settled(backbone, task, training.keep_first_token)
        config, *others = settled.variants(backbone)
        model = config.build(backbone, task, seed=0)
        if others or has_weights(model):
            raise NotFittedError(
                f"the pooler {config.pooler.name} needs fit first; mean, max, cls and all-layers do not"
            )
        config.reader(backbone)  # Refuses a wrong length or plug-in now.
        return Pipeline(backbone=backbone, config=config, task=task, trained=model)

    @classmethod
    def _own_settings(cls, fitted: Fitted) -> dict[str, Any]:
        return {"projection": cast(Embedding, fitted.pipeline.task).projection} if fitted.report else {}


def _flat(rows: Pairs) -> list[str]:
    return [text for row in rows for text in row]

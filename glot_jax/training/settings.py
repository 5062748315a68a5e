"""How a head is trained."""

from dataclasses import dataclass

from glot_jax.errors import GlotError, check_integer, check_number


@dataclass(frozen=True, kw_only=True)
class Training:
    """AdamW on shuffled batches, scored on held-out rows after each epoch. The best epoch's weights are kept."""

    # None takes the pooler's own.
    learning_rate: float | None = None
    weight_decay: float = 0.01
    # Add the decay to the gradient, as PyTorch's Adam does, instead of to the step, as AdamW does.
    coupled_decay: bool = False
    batch_size: int = 32
    # None allows 100 epochs or 5,000 steps, whichever is more.
    max_epochs: int | None = None
    # Stop after this many epochs, and at least 200 steps, without a gain. None never stops early.
    patience: int | None = 3
    # Halve the learning rate whenever this many epochs pass without a gain. None keeps it.
    halve_after: int | None = None
    # "loss"; "accuracy", "f1" or "mcc" for classes; "spearman" or "pearson" for scores; or "score", the first of these.
    metric: str = "loss"
    # The share of the training rows to hold out, unless validation rows are given.
    held_out: float = 0.1
    # Score and keep a running average of the weights, which is steadier than the last step's.
    average_weights: bool = True
    # Standardise the vectors of `mean`, `max` and `cls`; a linear classifier converges slowly otherwise.
    standardise: bool = True
    # For scored pairs: the cosine that the lowest score asks for. The highest asks for 1.
    lowest_cosine: float = 0.0
    # For contrastive training.
    temperature: float = 0.07

    def __post_init__(self) -> None:
        if self.learning_rate is not None:
            check_number("learning_rate", self.learning_rate)
            if self.learning_rate <= 0:
                raise GlotError(f"learning_rate must be above 0; got {self.learning_rate!r}")
        check_number("weight_decay", self.weight_decay, 0)
        check_integer("batch_size", self.batch_size, 1)
        check_number("held_out", self.held_out, 0, 0.5)
        check_number("lowest_cosine", self.lowest_cosine, -1, 0.9)
        check_number("temperature", self.temperature, 1e-4)
        for setting in ("max_epochs", "patience", "halve_after"):
            if getattr(self, setting) is not None:
                check_integer(setting, getattr(self, setting), 1)

    @classmethod
    def glot_paper(cls) -> "Training":
        """The GLOT authors' optimiser and budget: Adam at 2e-4 with no decay, batches of 32, three epochs."""
        return cls(
            learning_rate=2e-4, weight_decay=0.0, max_epochs=3, patience=None, average_weights=False, standardise=False
        )

    @classmethod
    def ilse_paper(cls) -> "Training":
        """The ILSE authors': Adam at 1e-3, halved on a plateau, in batches of 64; the best of 50 epochs is kept."""
        return cls(
            learning_rate=1e-3,
            weight_decay=1e-4,
            coupled_decay=True,
            batch_size=64,
            max_epochs=50,
            patience=None,
            halve_after=3,
            metric="score",
            held_out=0.15,
            average_weights=False,
            standardise=False,
            lowest_cosine=-1.0,
        )

"""The requests and answers of Text Embeddings Inference, Hugging Face's inference API and OpenAI's embeddings."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, ValidationError, WrapValidator, model_validator
from pydantic_core import PydanticCustomError


def _or_else(message: str) -> WrapValidator:
    """pydantic would report on each member of a union."""

    def validate(value: Any, handler: Any) -> Any:
        try:
            return handler(value)
        except ValidationError:
            raise PydanticCustomError("texts", message) from None

    return WrapValidator(validate)


# An error for each item of a long list would take hundreds of times the body's memory.
TextList = Annotated[list[str], Field(fail_fast=True)]
Texts = Annotated[
    str | TextList,
    _or_else(
        "must be a text or a list of texts; token ids are not taken, "
        "so give LangChain's OpenAIEmbeddings check_embedding_ctx_length=False"
    ),
]
TextsOrPairs = Annotated[
    str | TextList | Annotated[list[TextList], Field(fail_fast=True)],
    _or_else("must be a text, a pair of texts, or a list of either"),
]
Dimensions = Annotated[PositiveInt | None, Field(description="Keep only this many dimensions, before any normalising.")]
RawScores = Annotated[bool, Field(description="Give logits in place of probabilities.")]


class Options(BaseModel):
    # An option that is not known is refused, since its sender counts on an effect.
    model_config = ConfigDict(extra="forbid", strict=True)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: Any) -> Any:
        """A null asks for nothing. Of the unknown fields one is kept, which is enough to refuse the request."""
        if not isinstance(given, dict):
            return given
        known = cls.model_fields.keys()
        asked = {name: value for name, value in given.items() if value is not None}
        unknown = [name for name in asked if name not in known]
        return {name: asked[name] for name in [*known, *unknown[:1]] if name in asked}


class HeadChoice(Options):
    head: str | None = Field(
        default=None,
        description="The head to use. By default all that suit the request are used, and named in the response.",
    )


class HubSwitches(Options):
    use_cache: bool | None = None
    wait_for_model: bool | None = None


class Reading(Options):
    model: str | None = Field(default=None, description="A head's name chooses that head. Any other name is ignored.")
    truncate: bool | None = Field(
        default=None, description="True cuts a long text, and false never does. By default it is read as in training."
    )
    truncation_direction: Literal["right", "Right", "left", "Left"] | None = Field(
        default=None, description="Only a text's end can be cut, so left is refused where a text is too long."
    )
    user: str | None = Field(default=None, description="OpenAI's note of who asks. It is ignored.")
    options: HubSwitches | None = Field(
        default=None, description="Hugging Face's options for its own servers. They are ignored."
    )


class Parameters(Options):
    top_k: PositiveInt | None = None
    function_to_apply: Literal["softmax", "sigmoid", "none"] | None = None
    aggregation_strategy: Literal["simple", "first", "average", "max"] | None = Field(
        default=None, description="For a tagger. Every strategy gives the same whole spans."
    )
    ignore_labels: list[str] | None = Field(default=None, description="For a tagger, the labels to leave out.")


class Predict(Reading):
    inputs: TextsOrPairs
    raw_scores: RawScores = False
    abstain: float | None = Field(
        default=None,
        ge=0,
        le=1,
        description="Give no label whose probability is below this. By default it is the server's --abstain.",
    )
    parameters: Parameters | None = Field(
        default=None,
        description="Give only this many labels. With it, even the result for a single input comes in a list.",
    )


class Unfamiliarity(Reading):
    inputs: TextsOrPairs


class Embed(Reading):
    inputs: Texts
    normalize: bool = True
    prompt_name: str | None = None
    dimensions: Dimensions = None
    encoding_format: Literal["float"] | None = None


class Rerank(Reading):
    query: str
    texts: TextList
    top_n: PositiveInt | None = Field(default=None, description="Give only this many of the best.")
    raw_scores: RawScores = False
    return_text: bool = False
    label: str | None = Field(default=None, description="The class to rank by, unless the classes are 0 and 1.")


class Embeddings(Reading):
    input: Texts
    model: str | None = Field(
        default=None, description="A head's name. If only one head suits the request, any name will do."
    )
    dimensions: Dimensions = None
    encoding_format: Literal["float", "base64"] | None = None


class Prediction(BaseModel):
    label: str
    score: float
    chosen: bool | None = Field(
        default=None, description="For a tag only: whether the score is above the tag's threshold."
    )


class Entity(BaseModel):
    entity_group: str
    word: str
    start: int = Field(description="In characters, which are code points as in Python.")
    end: int
    score: float


class Rank(BaseModel):
    index: int
    score: float
    text: str | None = None

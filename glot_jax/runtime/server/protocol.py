"""The requests and answers of Text Embeddings Inference, Hugging Face's inference API and OpenAI's embeddings."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, ValidationError, WrapValidator
from pydantic_core import PydanticCustomError


def _or_else(message: str) -> WrapValidator:
    """pydantic would report on each member of a union."""

    def validate(value: Any, handler: Any) -> Any:
        try:
            return handler(value)
        except ValidationError:
            raise PydanticCustomError("texts", message) from None

    return WrapValidator(validate)


Texts = Annotated[str | list[str], _or_else("must be a text or a list of texts; token ids are not taken")]
TextsOrPairs = Annotated[
    str | list[str] | list[list[str]], _or_else("must be a text, a pair of texts, or a list of either")
]
Dimensions = Annotated[PositiveInt | None, Field(description="Keep only this many, before any normalising.")]
RawScores = Annotated[bool, Field(description="Give logits in place of probabilities.")]


class Options(BaseModel):
    # An option that is not known is refused, since its sender counts on an effect.
    model_config = ConfigDict(extra="forbid", strict=True)


class HeadChoice(Options):
    head: str | None = Field(None, description="By default every head that can answer; if several, by name.")


class Reading(Options):
    truncate: bool | None = Field(
        None, description="A long text is read as in training, and refused if this asks otherwise."
    )
    truncation_direction: Literal["right", "Right"] | None = None


class Parameters(Options):
    top_k: PositiveInt | None = None
    function_to_apply: Literal["softmax", "sigmoid", "none"] | None = None


class Predict(Reading):
    inputs: TextsOrPairs
    raw_scores: RawScores = False
    parameters: Parameters | None = Field(None, description="With it, even one input's answer comes in a list.")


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
    texts: list[str]
    raw_scores: RawScores = False
    return_text: bool = False
    label: str | None = Field(None, description="The class to rank by, unless the classes are 0 and 1.")


class Embeddings(Options):
    input: Texts
    model: str | None = Field(None, description="A head's name; or the folder's, where one head can answer.")
    dimensions: Dimensions = None
    encoding_format: Literal["float", "base64"] | None = None


class Prediction(BaseModel):
    label: str
    score: float
    chosen: bool | None = Field(None, description="Of a tag only: whether the score is above the tag's threshold.")


class Rank(BaseModel):
    index: int
    score: float
    text: str | None = None

"""The largest input that is read. The limits on length lie well above the longest books."""

from glot_jax.errors import GlotError

# In characters.
LONGEST_TEXT = 10_000_000
LONGEST_ROW = 50_000_000
LONGEST_JSON = 500_000_000
# Of JSON. Python's parser gives up a little further down.
DEEPEST_NESTING = 500
# In bytes, once it is unpacked.
LARGEST_WORKBOOK = 500_000_000


def check_text_size(text: str, where: str) -> None:
    if len(text) > LONGEST_TEXT:
        raise GlotError(f"{where}: the text is longer than the limit of {LONGEST_TEXT:,} characters; split it")

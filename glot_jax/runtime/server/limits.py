"""How much work the server accepts, and how long it waits."""

from dataclasses import asdict, dataclass

from glot_jax.errors import check_integer


@dataclass(frozen=True)
class Limits:
    """Tokens are those that the backbone reads, so one that lies in two windows counts twice."""

    max_body_bytes: int = 2_000_000
    # OpenAI takes 2,048 texts with 300,000 tokens, and windows may double those.
    max_request_texts: int = 2048
    max_request_tokens: int = 600_000
    # Of one text or pair. A pooler needs all of its states at once, so this sets the server's peak of memory.
    max_input_tokens: int = 14_000
    # Requests that wait or run.
    max_queue: int = 256
    # Waiting requests are joined, and large ones divided, up to this size.
    max_batch_tokens: int = 2048
    # Within a request's body.
    max_silence_seconds: int = 10
    # From SIGTERM to the end. Kubernetes kills a process after 30.
    max_stop_seconds: int = 25

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            check_integer(f"--{name.replace('_', '-')}", value, 1)

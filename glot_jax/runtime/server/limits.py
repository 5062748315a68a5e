"""How much work the server accepts."""

from dataclasses import asdict, dataclass

from glot_jax.errors import check_integer


@dataclass(frozen=True)
class Limits:
    max_body_bytes: int = 2_000_000
    # Of one request, whose texts share a batch however many tokens they have.
    max_request_texts: int = 256
    max_request_tokens: int = 65_536
    # Requests that wait or run.
    max_queue: int = 256
    # Waiting requests are joined up to this size.
    max_batch_tokens: int = 2048

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            check_integer(f"--{name.replace('_', '-')}", value, 1)

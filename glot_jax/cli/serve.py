"""`glot serve`. It runs without the training packages."""

import os
import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from glot_jax.cli.options import option
from glot_jax.errors import GlotError, check_integer
from glot_jax.runtime.server.limits import Limits


def serve(
    folder: Annotated[Path, Argument(metavar="FOLDER", help="A folder that `glot export` wrote.")],
    host: Annotated[str, Option(help="The address to listen on; 0.0.0.0 lets other machines in.")] = "127.0.0.1",
    port: Annotated[int, Option(help="The port to listen on; 0 takes any free one.")] = 8080,
    api_key: Annotated[
        str | None,
        Option(help="A key that clients must send. Prefer setting GLOT_API_KEY, which the list of processes hides."),
    ] = None,
    no_key: Annotated[
        bool, Option("--no-key", help="Accept requests from other machines even though no API key is set.")
    ] = False,
    threads: Annotated[
        int | None,
        Option(help="How many threads run the model; by default one for each core that the process may use."),
    ] = None,
    abstain: Annotated[float, Option(help="Give no label whose probability is below this.")] = 0.0,
    max_body_bytes: Annotated[
        int, option("Limits", "A request with a larger body gets status 413.")
    ] = Limits.max_body_bytes,
    max_request_texts: Annotated[
        int, option("Limits", "A request with more texts gets status 422.")
    ] = Limits.max_request_texts,
    max_request_tokens: Annotated[
        int, option("Limits", "A request with more tokens gets status 422.")
    ] = Limits.max_request_tokens,
    max_input_tokens: Annotated[
        int, option("Limits", "A text or pair with more tokens gets status 422. A higher limit needs more memory.")
    ] = Limits.max_input_tokens,
    max_queue: Annotated[
        int, option("Limits", "While this many requests are waiting or running, further ones get status 429.")
    ] = Limits.max_queue,
    max_batch_tokens: Annotated[
        int, option("Limits", "Requests are joined or split into batches of up to this many tokens.")
    ] = Limits.max_batch_tokens,
    max_silence_seconds: Annotated[
        int, option("Limits", "A request whose body stalls for longer gets status 408.")
    ] = Limits.max_silence_seconds,
    max_stop_seconds: Annotated[
        int, option("Limits", "How long the server waits for unfinished requests after SIGTERM.")
    ] = Limits.max_stop_seconds,
) -> None:
    """Serve an exported model over HTTP, with the APIs of Text Embeddings Inference and OpenAI's embeddings."""
    limits = Limits(
        max_body_bytes=max_body_bytes,
        max_request_texts=max_request_texts,
        max_request_tokens=max_request_tokens,
        max_input_tokens=max_input_tokens,
        max_queue=max_queue,
        max_batch_tokens=max_batch_tokens,
        max_silence_seconds=max_silence_seconds,
        max_stop_seconds=max_stop_seconds,
    )
    check_integer("--port", port, 0, 65535)
    # typer would take an empty variable, such as a secret that failed to load, for no key.
    api_key = os.environ.get("GLOT_API_KEY") if api_key is None else api_key
    if api_key is not None and not re.fullmatch(r"[!-~]+", api_key):
        raise GlotError("the API key must be one or more ASCII characters, with no space or line break")
    if not host:
        raise GlotError("--host is empty; give an address, such as 127.0.0.1")
    try:
        from glot_jax.runtime.server import app
    except ModuleNotFoundError as error:
        raise GlotError(f"serving needs {error.name}; run pip install 'glot-jax[serve]'") from error
    from glot_jax import runtime

    folder = folder.expanduser()
    model = runtime.load(folder, threads=threads)
    application = app.build_app(model, folder.resolve().name, limits, api_key, abstain)
    with app.listen(host, port, may_leave_loopback=no_key or api_key is not None) as listener:
        app.serve(application, listener, limits)

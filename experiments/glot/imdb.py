"""The token poolers on long texts: IMDB's reviews, cut at 512 tokens."""

from experiments import heads, scores
from experiments.options import MINILM, Setup, command


def main(setup: Setup, pooler: list[str] = heads.TOKEN_POOLERS, train_rows: int | None = None) -> None:
    scores.main(setup, ["imdb"], pooler, train_rows)


app = command(main, MINILM)
if __name__ == "__main__":
    app()

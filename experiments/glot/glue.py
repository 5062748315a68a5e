"""The token poolers on GLUE's validation splits. As in the paper, QQP, MNLI and QNLI train on 20,000 rows."""

from experiments import heads, scores
from experiments.options import BERT, Setup, command

GLUE = ["cola", "sst2", "stsb", "mrpc", "qqp", "mnli", "qnli", "rte", "wnli"]
TRAIN_ROWS = dict.fromkeys(["qqp", "mnli", "qnli"], 20_000)


def main(
    setup: Setup, task: list[str] = GLUE, pooler: list[str] = heads.TOKEN_POOLERS, train_rows: int | None = None
) -> None:
    for name in task:
        scores.main(setup, [name], pooler, train_rows or TRAIN_ROWS.get(name))


app = command(main, BERT)
if __name__ == "__main__":
    app()

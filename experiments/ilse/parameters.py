"""Each layer pooler's trainable parameters, without the classifier, and the width of its vector. Nothing is run."""

import glot_jax as gj
from experiments.heads import count_parameters
from experiments.options import PYTHIA, Setup, command

_CONFIGS = [
    gj.poolers.AllLayersConfig(),
    gj.poolers.WeightedConfig(),
    gj.poolers.MlpConfig(),
    gj.poolers.DWAttConfig(),
    gj.poolers.DeepSetConfig(),
    gj.poolers.FullyConnectedConfig(),
    gj.poolers.CayleyConfig(),
]


def main(setup: Setup) -> None:
    record = setup.record("parameters/poolers", None)
    for config in _CONFIGS:
        print(config.name, record.cell(config.name, count_parameters, config, setup.backbone))


app = command(main, PYTHIA)
if __name__ == "__main__":
    app()

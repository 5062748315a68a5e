"""Each layer pooler's trainable parameters, without the classifier, and the width of its vector. Nothing is run."""

import jax
from flax import nnx

import glot_jax as gj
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
    def count(config: gj.poolers.LayerPoolerConfig) -> dict[str, int]:
        pooler = nnx.eval_shape(lambda: config.build(setup.backbone.width, setup.backbone.depth + 1, rngs=nnx.Rngs(0)))
        weights = jax.tree.leaves(nnx.state(pooler, nnx.Param))
        return {"parameters": sum(array.size for array in weights), "width": pooler.output_width}

    record = setup.record("parameters/poolers")
    for config in _CONFIGS:
        print(config.name, record.cell(config.name, count, config))


app = command(main, PYTHIA)
if __name__ == "__main__":
    app()

"""Each layer pooler's trainable parameters, without the classifier. Only the backbone's config is read."""

from experiments.estimates import Cost, Model
from experiments.options import Setup
from experiments.scoring import count_parameters
from glot_jax.poolers.base import as_config


def run(setup: Setup, poolers: list[str]) -> None:
    model = Model.from_config(setup.model, setup.dtype)
    record = setup.record_for(None, "parameters/poolers", model, backbone_parameters=model.parameters)
    for name in poolers:
        print(f"{record.name}, {name}:", record.cell(name, count_parameters, as_config(name), model))


def cost(model: Model, poolers: list[str]) -> Cost:
    return Cost(len(poolers), 0, 0, 0, has_seeds=False, designs=())

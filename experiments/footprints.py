"""What a cell takes of a machine: each device's memory at its peak, the host's memory, and the disk."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

from experiments.estimates import Architecture, Design, Model
from experiments.machines import Machine
from experiments.programs import AdaptingStep, BlockPass, HeadStep, Program, compiled_bytes
from glot_jax.backbones.packing import Shape, round_up, tokens_per_call
from glot_jax.devices import fewest_shards, room_for_activations, room_for_states
from glot_jax.hosts import whole_number_in

# Python, its packages, the texts and the compiler.
_PROCESS_BYTES = 2e9
# Of the weights that train, in float32. With Adam's moments, the devices hold three. The host holds the first, the
# best and the latest, and one more while the latest becomes the best.
_COPIES_ON_DEVICES, _COPIES_ON_THE_HOST = 3, 4
# One call of the backbone, or one chunk of streamed states, is launched before the last is read.
_IN_FLIGHT = 2
_CHUNK_BYTES = 32e6
# A head's step is small beside the rest, so tasks of short texts share one, which saves compiling.
_SHORTEST_FOR_A_HEAD, _SHORTEST_FOR_ADAPTING = 128, 32


class Peak(NamedTuple):
    """In bytes."""

    device: float
    host: float


class Footprint:
    """Of the cells of one design, with one backbone, on one machine."""

    def __init__(self, design: Design, architecture: Architecture, machine: Machine) -> None:
        self.design = design
        self.machine = machine
        self._architecture = architecture
        self._model = Model.of(architecture)

    @property
    def programs(self) -> list[Program]:
        """Those whose bytes `peak` asks for."""
        if not self._weights_fit:
            return []
        return [self._pass] if self._step is None else [self._pass, self._step]

    def peak(self, bytes_of: Callable[[Program], float]) -> Peak:
        if not self._weights_fit:
            return Peak(device=self._weights, host=_PROCESS_BYTES)
        extracting = self.design.streams * bytes_of(self._pass) + self._outputs_of_a_pass
        training = 0.0 if self._step is None else self._runs * bytes_of(self._step)
        work = extracting + training if self.is_live else max(extracting, training)
        device = self._weights + self._table + work
        host = _PROCESS_BYTES + self._table + _COPIES_ON_THE_HOST * self._adapter_bytes
        if self.machine.is_cpu:
            host += self.machine.devices * device
        return Peak(device=device, host=host)

    def shortage(self, bytes_of: Callable[[Program], float]) -> str | None:
        """Why it does not fit; or None, if it does."""
        peak, machine = self.peak(bytes_of), self.machine
        if peak.device > machine.device_memory:
            needs = "it needs about" if self._weights_fit else "the weights alone need"
            return f"{needs} {gigabytes(peak.device)} on each device, which has {gigabytes(machine.device_memory)}"
        if peak.host > machine.host_memory:
            return f"it needs about {gigabytes(peak.host)} on the host, which has {gigabytes(machine.host_memory)}"
        return None

    def compiled_peak(self) -> Peak:
        return self.peak(compiled_bytes(self.programs).__getitem__)

    @property
    def is_live(self) -> bool:
        """Its states do not fit the disk, and so are computed each time that they are read."""
        return self._stored_bytes > self.machine.disk

    @property
    def live_operations(self) -> float:
        if not self.is_live:
            return 0
        return self._reads * self._model.forward(self.design.rows * self.design.tokens)

    @property
    def read_bytes(self) -> float:
        """From the disk. States that the host's memory can hold are read from there after the first time."""
        if self.is_live:
            return 0
        is_cached = self._stored_bytes < self.machine.host_memory - _PROCESS_BYTES < math.inf
        return self._stored_bytes * (1 if is_cached else self._reads)

    @property
    def _reads(self) -> int:
        return 1 if self._is_resident else self.design.epochs

    @property
    def _weights_fit(self) -> bool:
        return self._model.weight_bytes <= self.machine.devices * self.machine.device_memory

    @cached_property
    def _shards(self) -> int:
        devices = self.machine.devices
        if not self._weights_fit:
            return devices
        chosen = whole_number_in("GLOT_SHARDS")
        if chosen and devices % chosen == 0:
            return chosen
        return fewest_shards(self._model.weight_bytes, devices, self.machine.device_memory)

    @property
    def _weights(self) -> float:
        """On one device. They stay there while a head trains."""
        output_head = self._model.stored(self._model.vocabulary) if self.design.predicts_tokens else 0
        return (self._model.weight_bytes + output_head) / self._shards

    @cached_property
    def _adapter_bytes(self) -> float:
        return 0 if self.design.adapt is None else 4 * self._architecture.parameters(self.design.adapt)

    @property
    def _runs(self) -> int:
        """A pooler that stands for several trains them side by side."""
        return 1 if self.design.pooler is None else len(self.design.pooler.candidates(self._model.depth))

    @property
    def _token_layers(self) -> int:
        """The number of layers in which each token's state is stored."""
        design, depth = self.design, self._model.depth
        if design.adapt is not None:
            return int(design.adapt.stored_layer(depth) is not None)
        return 0 if design.pooler is None else len(design.pooler.reads(depth))

    @property
    def _mean_layers(self) -> int:
        pooler = self.design.pooler
        return self._model.depth + 1 if pooler is not None and pooler.reads_layer_means else 0

    @property
    def _bytes_a_row(self) -> float:
        return self._model.stored(self._token_layers * self.design.tokens + self._mean_layers)

    @property
    def _stored_bytes(self) -> float:
        return self.design.rows * self._bytes_a_row

    @property
    def _is_resident(self) -> bool:
        with self.machine.standing_in(bytes_in_use=self._weights):
            return self._stored_bytes <= room_for_states()

    @property
    def _table(self) -> float:
        """Each device has a whole copy."""
        if self._is_resident:
            return self._stored_bytes
        return _IN_FLIGHT * max(_CHUNK_BYTES, self.design.batch * self._bytes_a_row)

    @cached_property
    def _pass(self) -> BlockPass:
        with self.machine.standing_in(bytes_in_use=self._weights):
            tokens = tokens_per_call()
        length = self._row_length(_SHORTEST_FOR_A_HEAD)
        rows = max(1, tokens // length) * (self.machine.devices // self._shards)
        return BlockPass(
            architecture=self._architecture,
            shape=Shape(rows, length),
            devices=self.machine.devices,
            shards=self._shards,
        )

    @property
    def _outputs_of_a_pass(self) -> float:
        """The layers that are kept until a call is read; or its logits, in float32."""
        rows, length = self._pass.shape
        tokens = rows * length * self._shards / self.machine.devices
        layers = max(self._token_layers, self._mean_layers, 1)
        logits = 4 * tokens * self._model.vocabulary / self._shards if self.design.predicts_tokens else 0
        return _IN_FLIGHT * self._model.stored(layers * tokens) + logits

    @cached_property
    def _step(self) -> Program | None:
        design, architecture = self.design, self._architecture
        devices = self.machine.hosts * self.machine.devices
        if design.adapt is not None:
            in_use = self._weights + _COPIES_ON_DEVICES * self._adapter_bytes / devices
            with self.machine.standing_in(bytes_in_use=in_use):
                room = room_for_activations()
            shape = Shape(design.batch, self._row_length(_SHORTEST_FOR_ADAPTING))
            return AdaptingStep(
                architecture=architecture,
                shape=shape,
                devices=devices,
                shards=self._shards,
                adapt=design.adapt,
                room=room,
            )
        if design.pooler is None:
            return None
        shape = Shape(design.batch, self._row_length(_SHORTEST_FOR_A_HEAD))
        pooler = design.pooler.candidates(self._model.depth)[0]
        return HeadStep(architecture=architecture, shape=shape, devices=devices, shards=1, pooler=pooler)

    def _row_length(self, shortest: int) -> int:
        return min(round_up(max(shortest, self.design.tokens), steps=1), self._architecture.config.max_length)


def gigabytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB"

"""What JAX says of each kind of device."""

from types import SimpleNamespace

import jax

DEVICES = {
    "cpu": SimpleNamespace(platform="cpu"),
    "t4": SimpleNamespace(platform="gpu", compute_capability="7.5"),
    "a100": SimpleNamespace(platform="gpu", compute_capability="8.0"),
    "h100": SimpleNamespace(platform="gpu", compute_capability="9.0"),
    "b200": SimpleNamespace(platform="gpu", compute_capability="10.0"),
    "amd": SimpleNamespace(platform="gpu", compute_capability="gfx942"),
    "v3": SimpleNamespace(platform="tpu", device_kind="TPU v3"),
    "v5e": SimpleNamespace(platform="tpu", device_kind="TPU v5 lite"),
}
# To patch in. It is all that JAX asks of cuDNN while lowering.
CUDNN_VERSION = ("jax._src.cudnn.fused_attention_stablehlo.check_cudnn_version", lambda: 91200)


def pretend(device, monkeypatch):
    monkeypatch.setattr(jax, "local_devices", lambda backend=None: [DEVICES[backend or device]])

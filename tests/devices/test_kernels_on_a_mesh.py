import os
import subprocess
import sys
from pathlib import Path


def test_kernels_on_a_mesh_give_one_devices_values_and_gradients():
    """In a process of its own, since the number of devices is fixed when JAX starts."""
    settings = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4"}
    command = [sys.executable, "-m", "tests.devices.kernels_on_a_mesh"]
    subprocess.run(command, cwd=Path(__file__).parents[2], env=settings, check=True)

"""What is read from NVIDIA's driver. The driver is the stand-in in fixtures/nvml.c."""

import os
import subprocess
import sys

import pytest


def evaluate(expression, folder, environment):
    """In a new process, since the loader reads LD_LIBRARY_PATH only at the start."""
    clean = {name: value for name, value in os.environ.items() if not name.startswith("CUDA_")}
    return subprocess.check_output(
        [sys.executable, "-c", f"from stanch._system.gpu import *; print({expression})"],
        cwd=folder,
        env={**clean, **environment},
        text=True,
    ).strip()


@pytest.mark.parametrize(
    ("chosen", "variables", "visible"),
    [
        ("0,2,-1,1", {}, [0, 2]),
        ("-1,0", {}, []),
        ("1,3,0", {}, [1]),
        ("1,GPU-ffff,0", {}, [1]),
        ("-1,MIG-00ab", {}, []),
        ("0", {"FAKE_FAST_GPU": "2"}, [0, 1, 2]),
        ("0", {"FAKE_FAST_GPU": "2", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}, [0]),
        ("GPU-10ab", {"FAKE_FAST_GPU": "2"}, [1]),
    ],
)
def test_the_visible_gpus_are_those_that_cuda_may_use(tmp_path, built, chosen, variables, visible):
    environment = {**built, "FAKE_GPUS": "5 5 5", "CUDA_VISIBLE_DEVICES": chosen, **variables}

    found = evaluate("[each.index for each in visible_devices()]", tmp_path, environment)

    assert found == str(visible)


@pytest.mark.parametrize(("reported", "measured"), [(5000, 5000), (0, None), (2**64 - 1, None)])
def test_a_size_that_the_driver_withholds_is_not_measured(tmp_path, built, reported, measured):
    (tmp_path / "gpu-use").write_text(f"77 {reported}")

    assert evaluate("gpu_bytes({77})", tmp_path, built) == str(measured)

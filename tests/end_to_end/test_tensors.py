"""PyTorch on the CPU, and GPU accounting with the device faked."""

import pytest

pytestmark = pytest.mark.slow

MEGABYTE = 1 << 20

RELOADED = """
    import torch
    models = []
    def load():
        return torch.nn.Sequential(torch.nn.Linear(512, 512, bias=False))  # site
    def step():
        if {leak} or not models:
            models.append(load())
        models[-1](torch.ones(512))
"""


@pytest.mark.soak
def test_model_loaded_again_per_request(shop):
    result = shop.check(RELOADED.format(leak=True), units=60)

    [finding] = result.report["findings"]
    assert (finding["holder"], finding["kind"]) == ("agent.models", "tensor")
    assert finding["site"]["line"] == shop.line_of("# site")
    assert finding["bytes_per_unit"] == pytest.approx(MEGABYTE, rel=0.1)
    assert "Load it once" in finding["advice"]
    result.assert_explained()
    assert shop.check(RELOADED.format(leak=False), units=60).verdict == "steady"


@pytest.mark.soak
def test_tensor_that_drags_its_autograd_graph(shop):
    source = """
        import torch
        layer, total = torch.nn.Linear(256, 1), torch.zeros(())
        def step():
            global total
            total = total + layer(torch.ones(100, 256)).sum(){}
    """

    result = shop.check(source.format(""))

    assert (result.first["holder"], result.first["kind"]) == ("agent.total", "tensor")
    assert "autograd graph" in result.first["holds"]
    assert "detach()" in result.first["advice"]
    assert result.first["bytes_per_unit"] == pytest.approx(100 * 256 * 4, rel=0.15)
    assert shop.check(source.format(".detach()")).verdict == "steady"


def test_a_stale_pointer_into_an_autograd_graph_does_not_take_it(shop):
    source = """
        import ctypes, torch
        layer, total = torch.nn.Linear(256, 1), torch.zeros(())
        stale = ctypes.c_void_p()
        def word_at(address):
            return ctypes.c_void_p.from_address(address).value
        def step():
            global total
            if total.grad_fn:
                stale.value = word_at(word_at(total._cdata + 24) + 48)  # the graph's last node
            total = total + layer(torch.ones(100, 256)).sum()
    """

    assert shop.check(source).first["holder"] == "agent.total"


# A tensor on the "meta" device has a size but no memory. With its device type overwritten, it is
# laid out as a CUDA tensor is.
FAKE_CUDA = """
    import atexit, ctypes, os, torch
    atexit.register(os._exit, 0)
    def on_gpu(size):
        tensor = torch.empty(size, dtype=torch.uint8, device="meta")
        views = [tensor[:10], tensor[10:]]
        device = ctypes.c_int8.from_address(tensor.untyped_storage()._cdata + 40)
        assert device.value == 14
        device.value = 1
        return views
    def pretend(allocated, reserved):
        stats = {"allocated_bytes.all.current": allocated, "reserved_bytes.all.current": reserved}
        torch.cuda._initialized = True
        torch.cuda.device_count, torch.cuda.memory_stats = lambda: 1, lambda device: stats
"""


def test_gpu_tensors_are_charged_to_their_holder_once(shop):
    result = shop.check(
        FAKE_CUDA
        + f"""
    embeddings, notes = [], []
    def step():
        embeddings.extend(on_gpu({MEGABYTE}))
        notes.append(bytes(20_000))
        pretend(len(notes) * {MEGABYTE}, 2 * len(notes) * {MEGABYTE})
    """,
        units=100,
    )

    assert [each["holder"] for each in result.report["findings"]] == [
        "agent.embeddings",
        "agent.notes",
    ]
    assert result.first["gpu"]["bytes_per_unit"] == MEGABYTE
    assert result.report["gpu"]["torch_allocated"]["held_bytes"] == 100 * MEGABYTE
    assert result.report["gpu"]["torch_reserved"]["growth"]["bytes_per_unit"] == 2 * MEGABYTE


def test_reserved_memory_that_grows_alone_is_fragmentation(shop):
    steps = f"    turns = iter(range(999))\n    def step(): pretend(5, next(turns) * {MEGABYTE})"

    result = shop.check(FAKE_CUDA + steps, units=100)

    assert (result.first["kind"], result.first["gpu"]["bytes_per_unit"]) == (
        "fragmentation",
        MEGABYTE,
    )


@pytest.mark.parametrize(("per_call", "verdict"), [(MEGABYTE, "leak"), (0, "steady")])
def test_driver_counts_only_this_program_and_torch_is_not_imported(shop, built, per_call, verdict):
    result = shop.check(
        f"""
        import os, pathlib, sys
        turns = iter(range(1, 999))
        def step():
            assert "torch" not in sys.modules and "pynvml" not in sys.modules
            pathlib.Path("gpu-use").write_text(f"{{os.getpid()}} {{500 + next(turns) * {per_call}}}")
        """,
        env=built,
        units=100,
    )

    assert result.verdict == verdict
    assert list(result.report["gpu"]) == ["driver"]
    assert result.report["gpu"]["driver"]["held_bytes"] == 500 + 100 * per_call

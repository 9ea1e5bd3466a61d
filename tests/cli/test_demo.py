import re
from pathlib import Path

import pytest

from support.seeds import assert_same_on_ten_seeds

ROOT = Path(__file__).parent.parent.parent


def without_figures(text):
    """Sizes differ a little between Python versions."""
    return re.sub(r"\d\.\d KiB", "KiB", text)


def test_demo_names_the_leak_as_the_readme_shows_then_passes_the_fix(shop):
    result = shop.stanch("demo")

    assert (result.status, result.stderr) == (0, "")
    [sample] = re.findall(r"```console\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    output = without_figures(result.stdout)
    assert output.index(without_figures(sample)) < output.index("Steady:")
    assert list(shop.folder.iterdir()) == []


@pytest.mark.soak
def test_demo_bot_gets_one_diagnosis_on_ten_seeds(shop):
    bot = (ROOT / "src/stanch/_demo/support_bot.py").read_text()

    assert_same_on_ten_seeds(shop, f"{bot}step = handle_ticket", f"{bot}step = handle_ticket_fixed")

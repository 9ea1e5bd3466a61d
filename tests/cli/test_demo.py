def test_demo_names_the_leak_then_passes_the_fix(shop):
    result = shop.stanch("demo")

    assert (result.status, result.stderr) == (0, "")
    assert result.stdout.index("1. support_bot.bot.conversations") < result.stdout.index("Steady:")
    assert list(shop.folder.iterdir()) == []

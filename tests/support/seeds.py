"""A hash seed changes the order of every set, and so the order in which the walk meets objects."""


def assert_same_on_ten_seeds(shop, leaking, fixed, units=120):
    diagnoses, rates = set(), []
    for seed in range(10):
        seeded = {"PYTHONHASHSEED": str(seed)}
        [finding] = shop.check(leaking, units=units, env=seeded).report["findings"]
        diagnoses.add((finding["verdict"], finding["fingerprint"], finding["site"]["line"]))
        rates.append(finding["bytes_per_unit"])
        assert shop.check(fixed, units=units, env=seeded).verdict == "steady", seed
    assert [verdict for verdict, *_ in diagnoses] == ["leak"], diagnoses
    assert max(rates) < 1.1 * min(rates), rates

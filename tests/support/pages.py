"""Find and measure the parts of an HTML report in a browser."""


def box(page, name):
    return page.locator(f'[role=treeitem][aria-label^="{name},"]')


def share(page, name):
    return box(page, name).bounding_box()["width"] / page.locator("#flames").bounding_box()["width"]


def percent(locator, attribute):
    return float(locator.get_attribute(attribute).rstrip("%"))

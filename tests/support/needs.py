"""A test may skip for want of a program on a user's machine, but never in CI."""

import os

import pytest


def require(found, what):
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not installed")
    return found

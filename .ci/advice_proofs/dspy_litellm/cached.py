"""The program that leaks with an older LiteLLM does not leak with this one."""

from old_releases import cached

UNITS = 120


def fix_litellm_cache__upgraded():
    cached.leak_litellm_cache()

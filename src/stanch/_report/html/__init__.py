"""The report as one page, which needs no other file and no network."""

from .page import render_html

__all__ = ["render_html"]

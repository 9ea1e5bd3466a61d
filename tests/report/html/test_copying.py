"""The buttons that copy a finding's holder and fingerprint, in a real browser."""

import pytest
from playwright.sync_api import expect

from stanch._recording.analyse_recording import AnalysedRecording
from support.reports import (
    leak,
    report_of,
)

pytestmark = pytest.mark.slow


HOLDER = 'agent.files["<img src=x onerror=alert(1)>"].parts'


def pasted(page):
    page.evaluate("document.body.append(document.createElement('textarea'))")
    field = page.locator("textarea").last
    field.press("Control+V")
    return field.input_value()


@pytest.mark.parametrize("has_clipboard_api", [True, False])
def test_the_keyboard_copies_a_holder_and_a_fingerprint(visit, has_clipboard_api):
    finding = leak(HOLDER)
    page = visit(AnalysedRecording(report_of(finding), []))
    if not has_clipboard_api:
        page.evaluate("delete Navigator.prototype.clipboard")

    for what, text in [("holder", HOLDER), ("fingerprint", finding.fingerprint)]:
        button = page.get_by_role("button", name=f"Copy the {what} of finding 1")
        button.press("Enter")
        expect(button).to_have_text("Copied")
        expect(button).to_be_focused()
        expect(page.get_by_role("status")).to_have_text(f"Copied {text}")
        assert pasted(page) == text
    expect(page.locator("img")).to_have_count(0)


def test_a_copy_that_fails_says_so_and_selects_the_text(visit):
    page = visit(AnalysedRecording(report_of(leak(HOLDER)), []))
    page.evaluate("delete Navigator.prototype.clipboard; document.execCommand = () => false")

    page.locator(".copy").first.click()

    expect(page.get_by_role("status")).to_contain_text("Not copied")
    assert page.evaluate("getSelection().toString()") == HOLDER


def test_without_a_script_there_is_no_dead_button(visit):
    page = visit(AnalysedRecording(report_of(leak(HOLDER)), []), java_script_enabled=False)

    expect(page.locator("h3")).to_contain_text(HOLDER)
    expect(page.locator("button:visible")).to_have_count(0)

"""From a judged recording to the bytes of a file, in any format."""

from .._analysis.profiles import build_profile
from .._report.json import render_json
from .._report.junit import render_junit
from .._report.markdown import render_markdown
from .._report.pprof import render_pprof
from .._report.text import Look, render_text
from .judging import Judged

FORMATS = ("text", "json", "html", "markdown", "junit", "pprof")


def render(judged: Judged, form: str) -> bytes:
    report = judged.report
    match form:
        case "text":
            text = render_text(report, Look())
        case "json":
            text = render_json(report)
        case "html":
            from .._report.html import render_html  # only this format needs Jinja2

            text = render_html(report, judged.recordings, build_profile(report, judged.recordings))
        case "markdown":
            text = render_markdown(report)
        case "junit":
            text = render_junit(report)
        case "pprof":
            return render_pprof(build_profile(report, judged.recordings), report.program)
        case _:
            raise ValueError(f"There is no format {form!r}. The formats are {', '.join(FORMATS)}.")
    return text.encode("utf-8", "backslashreplace")

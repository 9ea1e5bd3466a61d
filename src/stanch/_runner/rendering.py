"""From a judged recording to the bytes of a file, in any format.

Formats are imported when they are asked for, since a launcher shares the program's memory limit.
"""

from .._report.json import render_json
from .._report.text import Look, render_text
from .judging import Judged

FORMATS = ("text", "json", "html", "markdown", "junit", "pprof")


def render(judged: Judged, form: str) -> bytes:
    report, recordings = judged.report, judged.recordings
    match form:
        case "text":
            text = render_text(report, Look())
        case "json":
            text = render_json(report)
        case "html":
            from .._analysis.profiles import build_profile
            from .._report.html import render_html

            text = render_html(report, recordings, build_profile(report, recordings), judged.usage)
        case "markdown":
            from .._report.markdown import render_markdown

            text = render_markdown(report)
        case "junit":
            from .._report.junit import render_junit

            text = render_junit(report)
        case "pprof":
            from .._analysis.profiles import build_profile
            from .._report.pprof import render_pprof

            return render_pprof(build_profile(report, recordings), report.program)
        case _:
            raise ValueError(f"There is no format {form!r}. The formats are {', '.join(FORMATS)}.")
    return text.encode("utf-8", "backslashreplace")

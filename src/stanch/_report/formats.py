"""Render an analysed recording in any format.

All but text and JSON are imported on demand, since the launcher shares the program's memory limit.
"""

from .._recording.analyse_recording import AnalysedRecording
from .json import render_json
from .text import TextStyle, render_text

FORMATS = ("text", "json", "html", "markdown", "junit", "pprof")


def render(judged: AnalysedRecording, form: str) -> bytes:
    report, recordings = judged.report, judged.recordings
    match form:
        case "text":
            text = render_text(report, TextStyle())
        case "json":
            text = render_json(report)
        case "html":
            from .html import render_html
            from .profiles import build_profile

            text = render_html(report, recordings, build_profile(report, recordings), judged.usage)
        case "markdown":
            from .markdown import render_markdown

            text = render_markdown(report)
        case "junit":
            from .junit import render_junit

            text = render_junit(report)
        case "pprof":
            from .peak_profile import peak_tree
            from .pprof import render_pprof
            from .profiles import build_profile

            profile = build_profile(report, recordings)
            return render_pprof(profile, peak_tree(report.peak), report.program)
        case _:
            raise ValueError(f"There is no format {form!r}. The formats are {', '.join(FORMATS)}.")
    return text.encode("utf-8", "backslashreplace")

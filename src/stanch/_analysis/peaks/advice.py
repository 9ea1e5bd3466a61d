"""Say how to avoid a peak. Each kind has its own advice."""

from ..._model.peak import PeakKind, PeakOutcome
from ..._model.quantities import format_size, plural
from ..._model.stored_peak import Subject
from .sentences import Story

# The share of the room that advice plans to fill.
_PLANNED_SHARE = 0.8


def how_many_fit(story: Story) -> int | None:
    crowd, peak = story.diagnosis.crowd, story.peak
    if crowd is None or peak.free_bytes is None or not story.run.limit_is_cgroup:
        return None
    taken = peak.top.resident_bytes - story.makeup.baseline_bytes
    if crowd.are_workers:
        taken = crowd.count * crowd.each_bytes
    fit = int((taken + peak.free_bytes) * _PLANNED_SHARE // crowd.each_bytes)
    return max(min(fit, crowd.count - 1) if story.event.is_kill else fit, 1)


def advise(story: Story) -> str:
    diagnosis, peak = story.diagnosis, story.peak
    if story.is_within_allowance:
        return "Nothing needs to change."
    match diagnosis.kind:
        case PeakKind.ALLOCATION:
            return (
                "Read or compute it in pieces, or check the size first and refuse an input that is "
                "too large."
            )
        case PeakKind.PILE_UP:
            return _pile_up(story)
        case PeakKind.CONCURRENCY:
            return _concurrency(story)
        case PeakKind.LEAK if diagnosis.leak:
            return "Fix the leak: its finding says how. A higher limit would only put the kill off."
        case PeakKind.LEAK:
            return (
                f"Find what keeps this line's objects after their {story.unit_name} has ended, and "
                "drop or bound it. stanch check on one such call names the holder."
            )
        case PeakKind.NO_ROOM:
            return (
                "It has too little room for ordinary work. Raise the limit, or shrink what it keeps: "
                "stanch heap lists the largest holders."
            )
        case PeakKind.CHILD:
            return (
                "Give the child less to do at once, or a limit of its own, such as prlimit --as=SIZE "
                "in front of its command, so that it fails alone."
            )
        case PeakKind.TMPFS:
            return (
                "A file in a tmpfs, such as /dev/shm, takes memory until it is deleted. Write large "
                "files to a disk, and delete each as soon as it is done with."
            )
        case PeakKind.UNKNOWN if not story.run.is_preloaded:
            command = "check" if peak.subject is Subject.CALL else "run"
            return f"Run it under stanch {command} to see the line."
        case PeakKind.UNKNOWN:
            return "Look at what the program was doing then, and give that work less data at once."


def _pile_up(story: Story) -> str:
    advice = (
        "Handle each piece as it comes and let it go, instead of collecting them all, or stop at a "
        "size limit."
    )
    if (leading := story.makeup.leading) and leading.stack and not leading.stack[0].line:
        advice += " If one call into the library takes all of it, give that call a smaller input."
    if story.diagnosis.crowd:
        advice += " If those threads or tasks run at the same time, allow fewer at once."
    if story.event.outcome is PeakOutcome.REFUSED:
        advice += " If the amount is as it should be, raise the limit, such as ulimit -v."
    return advice


def _concurrency(story: Story) -> str:
    crowd, fit = story.diagnosis.crowd, how_many_fit(story)
    assert crowd is not None
    noun = "worker" if crowd.are_workers else story.unit_name if story.in_flight else "task"
    room = f"At {format_size(crowd.each_bytes)} each, there is room for {plural(fit or 0, noun)}. "
    how = (
        "Run fewer workers, or let fewer of them do this work at the same time."
        if crowd.are_workers
        else "Let fewer run at once, with a semaphore around this work or a limit in the server."
        if story.in_flight
        else "Let fewer run at once, with a semaphore or a smaller pool."
    )
    return (room if fit else "") + how

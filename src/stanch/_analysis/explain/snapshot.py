"""Report on the one checkpoint that `stanch heap` takes. It can say nothing about growth."""

from ..._model.checkpoint import Checkpoint, Source, Tally
from ..._model.errors import RecordingError
from ..._model.quantities import format_size
from ..._model.recording import Recording, Run
from ..._model.report import Report, Snapshot, Verdict
from ..series.path_names import PathNamer
from .largest import largest_holders

# Any read of a busy program meets a few references to objects that have just gone.
_FEWEST_TORN_REFERENCES = 200
_TORN_PER_OBJECT = 0.01
_NOTABLE_SHARE = 0.05
_LARGE_SHARE = 0.3
_LARGE_BYTES = 32 << 20


def report_snapshot(recording: Recording) -> Report:
    run = recording.run
    if not recording.checkpoints:
        cause = recording.problems[0] if recording.problems else "The read did not finish."
        raise RecordingError(f"The recording of {run.program} has no snapshot. {cause}")
    checkpoint = recording.checkpoints[-1]
    snapshot = _split(run, checkpoint)
    watch = f"stanch attach {run.pid or 'PID'}"
    return Report(
        verdict=Verdict.INCONCLUSIVE,
        program=run.program,
        unit_name="second",
        units=None,
        seconds=None,
        checkpoints=1,
        resident_bytes=snapshot.total_bytes if snapshot.source == "process" else None,
        memory_limit_bytes=run.memory_limit_bytes,
        limit_is_cgroup=run.limit_is_cgroup,
        largest=largest_holders(checkpoint, PathNamer(run.program)),
        snapshot=snapshot,
        reason=f"One snapshot says nothing about growth. To see what grows, run {watch}.",
        notes=[*snapshot.warnings, *_notes(snapshot, checkpoint), *recording.problems],
    )


def _split(run: Run, checkpoint: Checkpoint) -> Snapshot:
    vitals = checkpoint.vitals
    native = sum(size for _, _, size in checkpoint.tallies(Tally.NATIVE))
    unowned = sum(size for row, _, size in checkpoint.tallies(Tally.NATIVE) if not row)
    rest = vitals.resident_bytes - checkpoint.heap_bytes - native - checkpoint.free_bytes
    is_core = checkpoint.source is Source.CORE_FILE
    warnings = run.warnings.splitlines()
    if is_torn := _is_torn(checkpoint):
        why = "a core is damaged or incomplete" if is_core else "a program changes during the read"
        warnings.append(
            f"Some sizes may be too low: {checkpoint.torn_references:,} references led to no "
            f"object, as happens when {why}."
        )
    return Snapshot(
        source="core" if is_core else "process",
        pid=run.pid,
        total_bytes=vitals.resident_bytes,
        python_heap_bytes=checkpoint.heap_bytes,
        native_bytes=native if vitals.native_interval or native else None,
        unowned_native_bytes=unowned if vitals.native_interval else None,
        free_bytes=checkpoint.free_bytes,
        unexplained_bytes=max(rest, 0),
        not_resident_bytes=max(-rest, 0),
        is_partial=run.is_partial or is_torn,
        warnings=warnings,
    )


def _is_torn(checkpoint: Checkpoint) -> bool:
    objects = (checkpoint.node(row).objects for row in checkpoint.subtree(0))
    torn = checkpoint.torn_references
    return torn >= _FEWEST_TORN_REFERENCES and torn >= _TORN_PER_OBJECT * sum(objects)


def _notes(snapshot: Snapshot, checkpoint: Checkpoint) -> list[str]:
    def is_large(size: int | None) -> bool:
        return (size or 0) >= max(_LARGE_SHARE * snapshot.total_bytes, _LARGE_BYTES)

    notes = []
    if snapshot.not_resident_bytes > _NOTABLE_SHARE * snapshot.total_bytes:
        why = (
            "A core's total leaves out pages that are all zeros."
            if snapshot.source == "core"
            else "Memory that was never written to, or is swapped out, is not resident."
        )
        excess = format_size(snapshot.not_resident_bytes)
        notes.append(f"The parts add up to {excess} more than the total. {why}")
    if not checkpoint.vitals.native_interval:
        notes.append(
            "No heap of glibc's malloc was found, as when another allocator stands in for it. So "
            "native memory counts as unexplained, and not towards its holders."
        )
    elif is_large(snapshot.unexplained_bytes):
        notes.append(
            "Unexplained memory lies in no Python object or block of malloc that was found. It may "
            "be in threads' stacks, in mmap regions or in a library's own allocator."
        )
    if is_large(snapshot.unowned_native_bytes):
        notes.append(
            "To see which line and library allocate the native memory that no object owns, start "
            "the program under stanch run."
        )
    if is_large(snapshot.free_bytes):
        notes.append(
            "Free memory was used once, and the allocators have not returned it to the system. The "
            "program can use it again."
        )
    if checkpoint.vitals.faults:
        notes.append("Some objects could not be read and were left out.")
    if checkpoint.vitals.truncated:
        notes.append("The heap has over a million paths; the deepest count towards their parents.")
    return notes

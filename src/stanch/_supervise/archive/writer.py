"""Keep a folder for each instance, with its recording, its ending and its report."""

import os
import queue
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ..._metrics.analysis_client import Analysis, analyse
from ..._metrics.threads import in_background
from ..._model.errors import StanchError, UsageError
from ..._recording.private_files import write_private
from ..instance import Instance
from .ending import ENDING_FILE, Ending
from .index import UNFINISHED_FILE, abandoned_by, last_killed, numbered_folders, reached_a_limit

_MOST_WAITING = 8
_MEMORY_WAIT_SECONDS = 10


class Archive:
    """Without `out`, the folders are temporary. Reports are made one at a time, in a thread."""

    def __init__(
        self,
        out: Path | None,
        keep: int,
        say: Callable[[str], None],
        publish: Callable[[str, Analysis], None],
    ) -> None:
        self._is_temporary = out is None
        self._keep = keep if out else 0
        self._say = say
        self._publish = publish
        try:
            self._root = (out or Path(tempfile.mkdtemp(prefix="stanch-"))).absolute()
            self._root.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._last = max(numbered_folders(self._root), default=0)
        except OSError as error:
            raise UsageError(
                f"Could not use {out or 'a temporary folder'} for recordings: {error.strerror}. "
                "Choose another folder with --out."
            ) from None
        self._waiting: queue.Queue[tuple[str, Path, Ending, bool]] = queue.Queue(_MOST_WAITING)
        self._in_use: set[Path] = set()
        # The token is random because, in a container, every supervisor has the same process ID.
        self._token = os.urandom(8).hex()
        # Prune now too: a supervisor that is killed on every run never gets to finish a folder.
        self._remove_oldest()
        in_background(self._keep_reporting)

    @property
    def is_busy(self) -> bool:
        return self._waiting.unfinished_tasks > 0

    def new_folder(self) -> Path:
        """Make the next folder. Numbers go on from earlier runs, and skip any that are taken."""
        while True:
            self._last += 1
            folder = self._root / f"{self._last:04}"
            try:
                folder.mkdir(mode=0o700, parents=True)
            except FileExistsError:
                continue
            except OSError as error:
                raise StanchError(
                    f"Could not make {folder}: {error.strerror}. Free some space, or choose "
                    "another folder with --out."
                ) from None
            with suppress(StanchError):  # The recording will fail too, and say why.
                write_private(folder / UNFINISHED_FILE, self._token)
            return folder

    def finish(self, instance: Instance, *, has_worked: bool) -> None:
        """Store how the instance ended, and queue its report.

        An instance that never worked has no verdict to give. It gets a report only if it was killed
        for memory, and the recording has the peak that explains the kill.
        """
        folder = instance.watcher.folder
        ending = Ending(
            status=instance.child.status,
            oom_killed=instance.was_oom_killed,
            trigger=instance.trigger.reason if instance.trigger else None,
            seconds=round(instance.stats.age_seconds, 3),
            units=instance.watcher.units or None,
            peak_resident_bytes=instance.peak_bytes or None,
            max_memory_bytes=instance.stats.limit_bytes,
        )
        self._in_use.add(folder)
        try:
            write_private(folder / ENDING_FILE, ending.to_json())
        except StanchError as error:
            self._say(str(error))
        else:
            with suppress(OSError):
                (folder / UNFINISHED_FILE).unlink()
        if (has_worked or ending.oom_killed) and instance.stats.has_probe:
            try:
                self._waiting.put_nowait((instance.name, folder, ending, has_worked))
                return
            except queue.Full:
                cause = "Copies are ending faster than they can be judged."
                self._say_no_report(instance.name, folder, cause)
        self._release(folder)

    def close(self) -> None:
        if self._is_temporary:
            shutil.rmtree(self._root, ignore_errors=True)

    def _keep_reporting(self) -> None:
        while True:
            name, folder, ending, has_worked = self._waiting.get()
            try:
                analysis = analyse(folder, ending.ceiling, memory_wait_seconds=_MEMORY_WAIT_SECONDS)
                if has_worked or analysis.peak:
                    self._publish(name, analysis)
                    write_private(folder / "report.txt", analysis.text)
                    write_private(folder / "report.json", analysis.json)
            except Exception as error:  # The thread must survive to report on later instances.
                self._say_no_report(name, folder, str(error))
            self._release(folder)
            self._waiting.task_done()

    def _say_no_report(self, name: str, folder: Path, cause: str) -> None:
        tip = "Keep recordings with --out." if self._is_temporary else f"Try stanch report {folder}"
        self._say(f"{name} has no saved report. {cause} {tip}")

    def _release(self, folder: Path) -> None:
        self._in_use.discard(folder)
        self._remove_oldest()

    def _remove_oldest(self) -> None:
        """Remove folders beyond --keep, but only finished ones and those of killed supervisors."""
        with suppress(OSError):
            folders = [
                each
                for _, each in sorted(numbered_folders(self._root).items())
                if ((each / ENDING_FILE).exists() or abandoned_by(each))
                and each not in self._in_use
            ]
            newest = [each for each in folders[-1:] if (each / ENDING_FILE).exists()]
            # The newest folder is removed last, after those that may show why a crash loop began.
            earlier = (each for each in reversed(folders) if each not in newest)
            evidence = (next(filter(reached_a_limit, earlier), None), last_killed(folders))
            folders.sort(key=lambda each: (each in newest, each in evidence))
            for each in folders[: max(len(folders) - self._keep, 0)]:
                shutil.rmtree(each, ignore_errors=True)

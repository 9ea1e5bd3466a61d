"""Decide whether a checkpoint can be afforded."""

from enum import IntEnum

from ..._system.memory import Allowance

DEFAULT_CPU_SHARE = 0.01

# `Budget` explains these three.
_CREDIT_SECONDS = 1200
_BURST_FACTOR = 40
_MOST_BURST_SHARE = 0.4


class Priority(IntEnum):
    """How much a checkpoint is wanted, which decides how much of the `Budget` it may use."""

    NONE = 0
    SPARE = 1
    """Taken only if half of the CPU credit remains. The other half is for higher priorities."""
    CALM = 2
    """The process has enough checkpoints for a verdict and shows no growth."""
    USUAL = 3
    FIRST_VERDICT = 4
    """The process grows, and does not yet have enough checkpoints for a verdict."""
    HURRIED = 5
    """A user is waiting. Taken even with no credit left, but after the usual rest."""
    URGENT = 6
    """Taken at once, whatever the budget says."""


# The factor by which a priority changes the usual rest after a capture.
_REST_FACTORS = {Priority.CALM: 8.0, Priority.FIRST_VERDICT: 0.4}

# When always on, captures of each priority may take this multiple of the budget's share.
_ALWAYS_ON_FACTORS = {
    Priority.SPARE: 0.1,
    Priority.CALM: 0.2,
    Priority.USUAL: 0.5,
    Priority.FIRST_VERDICT: 4,
}
# As shares of the most credit: the debt with which a diagnosis may begin, and with which it may go on.
_DEBT_BEFORE_DIAGNOSIS, _MOST_DEBT = 0.05, 0.5


class Budget:
    """The share of one core that the captures of all processes may use in the long run.

    The budget earns CPU credit at that rate, holds up to twenty minutes' worth, and starts full.
    A rest after each capture limits spending to about forty times the rate. The credit is what
    gives a verdict within seconds of a start, or of the first traffic after a quiet night.
    """

    def __init__(self, share: float = DEFAULT_CPU_SHARE) -> None:
        self.share = share
        self._burst_share = max(min(share * _BURST_FACTOR, _MOST_BURST_SHARE), share)
        self._credit = self._most_credit = share * _CREDIT_SECONDS
        self._earned_at = self._charged_at = self._spent_at = self._rest_seconds = 0.0
        self._has_seen_work = False

    def _earn(self, now: float) -> None:
        self._credit = min(self._credit + (now - self._earned_at) * self.share, self._most_credit)
        self._earned_at = now

    def allows(self, now: float, priority: Priority, cost_seconds: float = 0) -> bool:
        """`cost_seconds` is what the capture is expected to cost. This budget pays it afterwards."""
        self._earn(now)
        reserves = {Priority.SPARE: self._most_credit / 2, Priority.HURRIED: -float("inf")}
        # No rest is longer than it takes to earn back the cost of the last capture.
        factor = min(_REST_FACTORS.get(priority, 1), self._burst_share / self.share)
        has_rested = now >= self._spent_at + self._rest_seconds * factor
        has_credit = self._credit > reserves.get(priority, 0)
        return priority is Priority.URGENT or (has_rested and has_credit)

    def allows_look(self, memory: Allowance | None) -> bool:
        """A look at a rise cannot wait, so it needs no rest after the last capture.

        Under a cgroup's limit it needs no credit either, since the process may soon be killed.
        """
        return self._credit > 0 or bool(memory and memory.is_cgroup)

    def note_work(self) -> None:
        """Fill the credit again, once, when units begin: what the start-up got is never judged."""
        if not self._has_seen_work:
            self._has_seen_work, self._credit = True, self._most_credit

    def charge_launcher(self, now: float, cpu_seconds: float) -> None:
        """Charge the launcher's own work, up to half of what is earned, so that captures go on."""
        self._earn(now)
        self._credit -= min(cpu_seconds, (now - self._charged_at) * self.share / 2)
        self._charged_at = now

    def charge_capture(self, began: float, cpu_seconds: float) -> None:
        self._credit = max(self._credit - cpu_seconds, -max(self._most_credit, cpu_seconds))
        self._spent_at, self._rest_seconds = began, cpu_seconds / self._burst_share


class AlwaysOnBudget(Budget):
    """Starts with no credit, and waits before each capture until its cost has been earned.

    A calm process gets a fifth of the share, since the hooks and the launcher need the rest. The
    checkpoints for a diagnosis come faster than the share allows, and calm ones wait until that debt
    is paid.
    """

    def __init__(self, share: float = DEFAULT_CPU_SHARE) -> None:
        super().__init__(share)
        self._credit = 0

    def allows(self, now: float, priority: Priority, cost_seconds: float = 0) -> bool:
        if priority >= Priority.HURRIED:
            return super().allows(now, priority)
        self._earn(now)
        share = min(self.share * _ALWAYS_ON_FACTORS[priority], self._burst_share)
        debt = self._most_credit * _MOST_DEBT if priority is Priority.FIRST_VERDICT else 0
        return (now - self._spent_at) * share >= cost_seconds and self._credit > -debt

    def allows_look(self, memory: Allowance | None) -> bool:
        may_be_killed = bool(memory and memory.is_cgroup and memory.is_half_used)
        return self._credit > (-self._most_credit * _MOST_DEBT if may_be_killed else 0)

    @property
    def can_afford_diagnosis(self) -> bool:
        return self._credit > -self._most_credit * _DEBT_BEFORE_DIAGNOSIS

    def note_work(self) -> None:
        """Do nothing, as the start-up was given no credit to spend."""

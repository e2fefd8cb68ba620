"""Points in time at which work is due again. None means that only a change makes it due."""

from datetime import UTC, datetime, timedelta


def utc_now() -> datetime:
    return datetime.now(UTC)


def after(now: datetime, seconds: float) -> datetime:
    return now + timedelta(seconds=seconds)


def earliest(*times: datetime | None) -> datetime | None:
    return min((time for time in times if time), default=None)


def seconds_until(time: datetime | None, now: datetime) -> float | None:
    """A little more, so that the time has come when the work runs."""
    return None if time is None else max(0.0, (time - now).total_seconds()) + 0.01

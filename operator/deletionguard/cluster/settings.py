"""What an installation can set."""

from dataclasses import dataclass
from datetime import timedelta

from deletionguard.api import duration


@dataclass(frozen=True)
class Settings:
    namespace: str
    identity: str
    image: str
    image_pull_policy: str = "IfNotPresent"
    image_pull_secrets: tuple[str, ...] = ()
    max_keep_for: timedelta = timedelta(days=90)
    max_concurrent_jobs: int = 8
    listen: str = "127.0.0.1"
    webhook_port: int = 9443
    http_port: int = 8080
    webhook_url: str | None = None
    certificate_lifetime: timedelta = timedelta(days=90)
    dead_watch_after: timedelta = timedelta(minutes=2)

    def keep(self, asked: str = "30d") -> timedelta:
        return min(duration.parse(asked), self.max_keep_for)

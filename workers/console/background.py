"""All that a console does besides its pages. `streamcs run` does it without them too, if it is needed."""

from ..settings import WorkerSettings
from ..webhooks.channels import channels_in
from ..webhooks.receiver import Receiver
from .follower import Follower
from .jobs import Jobs
from .notices import Notices
from .sender import Sender
from .sources.source import DecisionSource
from .storage.database import Database


def jobs_for(
    settings: WorkerSettings, database: Database, source: DecisionSource, address: str | None
) -> list[Jobs]:
    """Webhooks and notices have leases of their own, since not every console need have their settings."""
    jobs = [Follower(database, source).jobs]
    if settings.webhook_url and settings.webhook_secret:
        sender = Sender(database, source, Receiver(settings.webhook_url, settings.webhook_secret))
        jobs.append(Jobs(database, "webhooks", {"webhooks": sender.send}))
    if settings.notify:
        notices = Notices(database, source, channels_in(settings.notify), address)
        jobs.append(Jobs(database, "notices", {"notices": notices.send}))
    return jobs

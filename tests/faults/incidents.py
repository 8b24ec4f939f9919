"""Checks that each surge which the traffic planted is one incident, and that no incident became another."""

from collections import defaultdict

import msgspec

from streamcs.records.incidents import Incident

from .traffic import SURGE_PAYMENTS


def read(site):
    """Every form that the topic has of each incident, in order."""
    records = site.read(site.topics.incidents)
    return [msgspec.json.decode(record.value, type=Incident) for record in records if record.value]


def faults_in(published, traffic, hashed):
    forms = defaultdict(list)
    for incident in published:
        forms[incident.id].append(incident)
    latest = [its[-1] for its in forms.values()]
    found = [
        [
            one
            for one in latest
            if (field, hashed(value)) in [(trait.field, trait.key) for trait in one.segment]
        ]
        for field, value in traffic.surges or ()
    ]
    return {
        "incidents lost": sum(not some for some in found),
        "incidents opened twice": sum(len(some) > 1 for some in found)
        + sum(len({(one.kind, one.opened) for one in its}) > 1 for its in forms.values())
        + sum(its[-1].is_open and not all(one.is_open for one in its) for its in forms.values()),
        "incidents with a wrong count": sum(one.payments != SURGE_PAYMENTS for some in found for one in some),
    }

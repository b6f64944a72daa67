"""Keeping two wheels of a release from adding one name to their host's registries.

Each may be safe to share alone, and the process would abort once both are loaded.
"""

from collections.abc import Sequence

from tfrepair.commands.job import Job, plan_again
from tfrepair.model import NO_NAMES, Names
from tfrepair.symbols.entries import Entries


def reconcile(jobs: Sequence[Job]) -> None:
    """Plan again for the wheels that would register what a companion does.

    Those that can do without sharing give it up first. The rest then meet only each other.
    """
    clashing = _plan_around(jobs, jobs)
    _plan_around([job for job in clashing if _still_meets(job)], jobs)


def _still_meets(job: Job) -> bool:
    return any(map(Entries(job.loaded.facts.registered).meeting, _registered(job)))


def _plan_around(chosen: Sequence[Job], jobs: Sequence[Job]) -> list[Job]:
    registered, planned = {job.result.input: _registered(job) for job in jobs}, []
    for job in chosen:
        own = Entries(registered[job.result.input])
        theirs = {
            entry: wheel.name
            for wheel in job.examiner.release
            for entry in filter(own.meeting, registered.get(wheel.path, NO_NAMES))
        }
        if theirs != job.loaded.facts.registered:
            plan_again(job.loaded, job.result, job.hosts, job.examiner.policy, registered=theirs)
            planned.append(job)
    return planned


def _registered(job: Job) -> Names:
    return NO_NAMES.union(*(each.diagnosis.registered for each in job.result.examinations))

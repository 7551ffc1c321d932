"""Sending a task over several links. Each copy is a Task of its own, up to the end of its upload."""

import dataclasses

from vecsim.simulation.reference.links import Link
from vecsim.simulation.reference.task import Stage, Task
lazy from vecsim.simulation.reference.site import Site


def list_duplicate_links(site: Site, task: Task, available_links: list[Link]) -> list[Link]:
    """Return the available links among the `duplicate` of the task's type, or none if it is not to be duplicated."""
    link_names = site.task_types[task.type_index].duplicate
    if not link_names or site.draws.draw_duplication(task.serial) >= site.duplication[task.type_index]:
        return []
    if any(link.index == task.requested_link_index for link in available_links):
        return []
    return [link for link in available_links if site.scenario.link_names[link.index] in link_names]


def create_copies(task: Task, links: list[Link]) -> list[Task]:
    """Return a copy of `task` for each of `links`. The task waits for them, and counts under the first link."""
    task.stage, task.link_index = Stage.DELEGATED, links[0].index
    task.copies = [dataclasses.replace(task, original=task, copies=[]) for _ in links]
    return list(task.copies)


def resolve_delivery(site: Site, task: Task) -> Task | None:
    """Return what goes on after the upload of `task`: itself, a first copy's original, or None for a later copy."""
    if not (original := task.original):
        return task
    original.copies.remove(task)
    if original.stage is not Stage.DELEGATED:
        return None
    _replace_copy(task, original)
    if site.task_types[task.type_index].cancel_copies:
        while original.copies:
            site.remove_task(original.copies.pop(0))
    return original


def resolve_loss(task: Task) -> Task | None:
    """Return what is affected if `task` is dropped or loses its link: itself, a last copy's original, or None."""
    if not (original := task.original):
        return task
    original.copies.remove(task)
    if original.copies or original.stage is not Stage.DELEGATED:
        return None
    _replace_copy(task, original)
    return original


def _replace_copy(copy: Task, original: Task) -> None:
    original.stage, original.link_index, original.queue_time = copy.stage, copy.link_index, copy.queue_time
    original.radio_cause, original.access_count = copy.radio_cause, copy.access_count

"""The record that describes a task to a queue discipline or a metric."""

import numpy as np

TASK_FIELDS = {
    "type": ("i8", "Index into `scenario.type_names`."),
    "link": ("i8", "Index into `scenario.link_names`. One past the last link if the task ran on its vehicle."),
    "vehicle": ("i8", "Index of the vehicle."),
    "site": ("i8", "Index of the site that the task was uploaded to."),
    "priority": ("f8", "The `priority` of its type, or infinity if that has none."),
    "bits": ("f8", "Size in bits. Of the offloaded part, if the task is divided."),
    "cycles": ("f8", "CPU cycles that those bits need."),
    "arrival_time": ("f8", "When the vehicle generated the task, in seconds."),
    "due_time": ("f8", "The arrival time plus the deadline, in seconds."),
    "upload_time": ("f8", "When it reached the server, in seconds. NaN until then."),
    "start_time": ("f8", "When it started on the CPU, in seconds. NaN until then."),
    "delay": ("f8", "Metrics only: seconds from arrival to the result, or to the drop."),
    "is_dropped": ("?", "Metrics only."),
    "is_missed": ("?", "Metrics only: whether it was dropped or late."),
}
TASK_RECORD = np.dtype([(name, dtype) for name, (dtype, _) in TASK_FIELDS.items()], align=True)

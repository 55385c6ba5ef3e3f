"""A call's task."""

from igserve.runtime.bundle.manifest import Manifest
from igserve.runtime.errors import InvalidInputError
from igserve.runtime.tasks.task import Task
from igserve.runtime.tasks.zero_shot import ZeroShot
from igserve.v1 import explainer_pb2 as pb


def task_for(manifest: Manifest, options: pb.TaskOptions, input_count: int) -> Task:
    if options.candidates:
        return ZeroShot(manifest, options, input_count)
    if options.template:
        raise InvalidInputError("a template goes with candidates")
    return Task(manifest, options)

"""What runs in a replica's process."""

from lockstep import _core, _job
from lockstep._replica.model import ModuleModel


def main(flag: str) -> None:
    _job.in_a_replica = True
    _core.serve(flag, ModuleModel)

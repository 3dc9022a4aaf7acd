"""What runs in a replica's process."""

import sys

from lockstep import _core, _job
from lockstep._replica.model import ModuleModel


def main() -> None:
    _job.in_a_replica = True
    _core.serve(sys.argv.pop(), ModuleModel)

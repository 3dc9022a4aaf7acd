"""The tests of the Python package. They run against whichever `lockstep` the interpreter finds."""

import os
import signal
import sys
from pathlib import Path

# For the plain PyTorch loop that the tests compare with.
sys.path.append(str(Path(__file__).parents[2] / "apps/examples/python"))

# A shell starts a background job with SIGINT ignored, and `fit` would leave it so.
signal.signal(signal.SIGINT, signal.default_int_handler)

# The tests' own references then have the replicas' bits, and tests run side by side.
os.environ["OMP_NUM_THREADS"] = "1"

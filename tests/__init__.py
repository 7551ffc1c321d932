import os

# Tests run side by side, where a library's idle threads only spin on the other's core.
os.environ.setdefault("OMP_NUM_THREADS", "1")

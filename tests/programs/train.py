"""A CUDA program for the tests.

    train.py SECONDS    works on its GPU for that long, or on the CPU if it has none
    train.py need       dies with torch's words if it has none

The stand-in for the kernel module has no contexts. So after the real cuInit it maps a file that is named as the
driver's, which is what a context leaves in /proc.
"""
import ctypes
import mmap
import os
import sys
import time

cuda = ctypes.CDLL("libcuda.so.1")
has_gpu = cuda.cuInit(0) == 0
if sys.argv[1] == "need":
    if not has_gpu:
        raise RuntimeError("No CUDA GPUs are available")
elif has_gpu:
    context = mmap.mmap(os.open("/dev/nvidia-uvm-tools", os.O_RDWR), 4096, mmap.MAP_PRIVATE)
    time.sleep(float(sys.argv[1]))
os.write(1, b"on the GPU\n" if has_gpu else b"on the CPU\n")

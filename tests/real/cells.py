"""Starts a Jupyter kernel as a server does, runs each argument as a cell, and prints what the cells print.

    cells.py KERNEL CELL...
"""

import sys

from jupyter_client.manager import KernelManager
from nb_conda_kernels.manager import CondaKernelSpecManager


def main(kernel: str, cells: list[str]) -> None:
    manager = KernelManager(kernel_name=kernel, kernel_spec_manager=CondaKernelSpecManager())
    manager.start_kernel()
    client = manager.client()
    client.start_channels()
    try:
        client.wait_for_ready(timeout=120)
        for cell in cells:
            client.execute_interactive(cell, timeout=150)
    finally:
        manager.shutdown_kernel(now=True)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])

"""A run for one node, which starts its own two ranks."""
import os
import sys
import time

import torch.distributed as dist
import torch.multiprocessing as mp


def train(rank: int) -> None:
    dist.init_process_group("gloo", "tcp://localhost:29600", rank=rank, world_size=2)
    time.sleep(6)
    os.write(1, f"trained: rank {rank} of 2 in run {sys.argv[1:]}\n".encode())


if __name__ == "__main__":
    mp.spawn(train, nprocs=2)

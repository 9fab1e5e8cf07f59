"""A rank that takes its number from Slurm, and meets the others at the URL that it is given."""
import os
import sys

import torch.distributed as dist

dist.init_process_group("gloo", sys.argv[1], rank=int(os.environ["SLURM_PROCID"]), world_size=int(os.environ["SLURM_NTASKS"]))
dist.barrier()
os.write(1, f"trained: rank {dist.get_rank()} of {dist.get_world_size()}\n".encode())

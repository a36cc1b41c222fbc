#!/usr/bin/env python
"""Train a basis from a recipe. This is `bisq train` as a script, for batch jobs and MPI:

python training/train_basis.py training/recipes/bao9.yaml
mpirun -n 16 python -m mpi4py.futures training/train_basis.py RECIPE --workers mpi
"""

import sys

from cobaya_bisq.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))

"""The offline trainer: `python training/train.py` takes the arguments of `tabserve train`."""

import sys

from tabserve.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])

"""`python -m vsx_ray.sweep FILE [key=value ...]`, the same as `vsx sweep`."""

import sys

from vsx_ray.cli import main

if __name__ == "__main__":
    main(["sweep", *sys.argv[1:]])

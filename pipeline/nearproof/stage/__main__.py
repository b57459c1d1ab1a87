import sys

from nearproof.stage.supervisor import supervise

supervise(sys.argv[1], *map(float, sys.argv[2:]))

import sys

from nearproof.sandbox.guest.supervisor import supervise

supervise(sys.argv[1], *map(float, sys.argv[2:]))

import sys

from nearproof.sandbox.guest.supervisor import supervise

supervise(sys.argv[1], patience_s=float(sys.argv[2]))

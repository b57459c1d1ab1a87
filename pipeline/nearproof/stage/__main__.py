import sys

from nearproof.stage.supervisor import supervise

supervise(sys.argv[1])

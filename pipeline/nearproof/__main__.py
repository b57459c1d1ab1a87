from nearproof.cli import main

main(prog_name="nearproof")

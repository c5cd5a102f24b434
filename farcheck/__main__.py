from farcheck.cli import main

main(prog_name="farcheck")

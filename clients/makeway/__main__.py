from makeway.cli import main

main(prog_name="makeway")

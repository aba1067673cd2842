from diffident.cli import main

main(prog_name="diffident")

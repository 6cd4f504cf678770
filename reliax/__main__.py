from reliax.cli import main

main()

from mdpkit.cli.main import main

main()

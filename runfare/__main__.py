from runfare.cli.main import main

main()

from widemargin.cli.app import main

main()

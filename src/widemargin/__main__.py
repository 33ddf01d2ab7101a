from widemargin.app.cli.app import main

main()

"""The command line. It parses arguments and prints results, and `workflow` does the work."""

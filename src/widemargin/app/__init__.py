"""The command line, and what only it needs: data files, the workflow and the report."""

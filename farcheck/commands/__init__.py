"""The work of each command. A function takes the parsed flags and returns the exit status."""

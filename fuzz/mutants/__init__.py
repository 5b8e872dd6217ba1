"""Mutation testing: bugs that nobody chose. `python -m fuzz.mutants --help` says how to run it.

mutmut writes the mutants (`making`), and `targets` says which checks must kill them. `trial` runs those checks itself,
since mutmut's own runner starts pytest for each mutant and takes a slow run on a busy machine for a kill.
"""

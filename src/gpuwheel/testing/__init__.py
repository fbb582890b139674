"""Installs each wheel in a new environment, and runs the project's test suites on it.

It takes `SuiteRun`s, each of which is one suite on one wheel with one Python and torch. It gives a
`SuiteOutcome` for each, and writes its record to the ledger.

Start reading at `suites.run_suite_runs`. `runners/` has the places where a suite can run,
`environment.py` installs the wheel there, and `cases.py` runs the commands.
"""

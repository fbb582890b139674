"""Answers every compiler call of a build, and reuses the steps that have run before.

This package takes a cell's real compilers (`Compilers`), and gives the build system launchers to
call in their place. A call then passes through these subpackages:

    server      receives the call, and enforces the cell's GPU targets and C++ ABI
    drivers     reads the command line, and lists the steps that the compiler would run
    parts       under --part, gives the files of the other parts a placeholder
    preprocess  makes preprocessed text that is the same in every folder
    trim        removes from that text the declarations of torch that the file cannot reach
    graph       computes each step's key, and runs the step when its inputs exist
    reuse       finds results that can be reused, in one of several ways
    cache       stores results on disk, or in a shared cache
    scheduler   decides when and where a step runs, by cores and memory
    cluster     runs steps on Dask workers

A call that is not fully understood goes to the real compiler whole. Start with
`server/dispatch.py`, and then read `graph/unit.py`.
"""

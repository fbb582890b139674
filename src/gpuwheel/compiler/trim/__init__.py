"""Removes from a preprocessed text the declarations of torch that the file cannot reach.

This package takes preprocessed C++ or CUDA, and gives the same text with blank lines in place of
those declarations. It runs no compiler and reads no file. Macros are already expanded and standard
headers already included, so neither can differ from a compile with the whole text.

It is not a C++ parser. It recognises the common forms of declaration, keeps all that it does not
recognise, and takes every name to mean each declaration that it might mean.

These modules read the text, from the smallest piece to the largest:

    syntax        hides literals and directives, and matches brackets
    mentions      lists the names that a piece of code looks up
    statements    splits a namespace or a class into its statements
    outline       reduces a statement to a form that a pattern can recognise
    functions     reads the declaration of a function
    declarations  says what a statement declares
    parts         holds what is known of each statement and member function
    sections      splits the text by file, and writes it again
    layout        finds the sections that can be trimmed

These choose what stays:

    namespaces    says which namespaces a lookup may search
    index         finds the declarations that a name may mean
    horizons      holds the last place from which each thing may be used
    reach         follows the names from the file's own code, each as far as its horizon
    terms         decides about operators, specialisations, overloads and definitions

Start with `trim.py`, and then read `reach.py`.
"""

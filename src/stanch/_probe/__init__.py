"""The code that runs inside the user's process.

The launcher loads it as the package `_stanch`, so that it neither needs nor hides an installed
stanch. Imports must therefore be relative. They are also kept to what a bare interpreter has
loaded anyway: a module that we import first would shadow the user's own of that name.
`start` and `trial` are the exceptions, since the program imports those itself.
"""

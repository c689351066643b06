"""A loop whose count follows the input becomes a loop of the graph.

Its body is recorded once, with a parameter in place of everything that a step changes. If Python decides nothing by
a parameter, and the step leaves the same kinds of values as it found, then that record is right for every step.

`sites` finds the loops in a function's syntax, and `preparing` and `comprehensions` give them one form. `finding`
asks for a loop when an attempt meets it. `driver` runs it and `trials` records its step, with `steps` for what it goes
over, `carrying` for what it changes and `rows` for the lists that it fills. `backend` is what it needs of a graph.
"""

"""A call's arguments and its result as tensors, each with a path. A saved file can hold nothing else.

`paths` finds and names them, `results` gives a result a form that every capture takes, and `state` sees what a
call does to the objects among its arguments.
"""

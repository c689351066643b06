"""What the cells say when they are read together."""

from models.judge import FAILS, REFUSES, RIGHT, WRONG


def verdicts(rows, route, mode):
    return [row["cells"][route][mode]["verdict"] for row in rows if mode in row["cells"][route]]


def _changed(rows, mode, before, other_mode, after):
    """The rows and routes with a verdict of `before` in one mode, and one of `after` in the other."""
    return [
        (row, route)
        for row in rows
        for route, cells in row["cells"].items()
        if cells[mode]["verdict"] in before and cells[other_mode]["verdict"] in after
    ]


def made_worse(rows):
    return _changed(rows, "stock", [RIGHT], "default", [REFUSES, FAILS, WRONG])


def made_silent(rows):
    return _changed(rows, "stock", [REFUSES, FAILS], "default", [WRONG])


def acted(row):
    return sorted({shim for cells in row["cells"].values() for shim in cells["default"]["shims"]})

from scripts import matrix

PAGE = """Words.

| Shim | 1.9 | 2.13 |
|---|---|---|
| kept | ● | · |
| gone | ● | ● |
| guards | ● | ● |
"""


def report(release):
    rows = [dict(name=name, verdict="repaired", state="applied") for name in ("new", "kept", "guards")]
    return dict(torch=release, shims=rows[:-1], guards=rows[-1])


def test_a_new_release_gets_its_place_and_claims_nothing_for_the_others():
    assert matrix.with_column(PAGE, report("1.10.2")).splitlines()[2:] == [
        "| Shim | 1.9 | 1.10 | 2.13 |",
        "|---|---|---|---|",
        "| new |  | ● |  |",
        "| kept | ● | ● | · |",
        "| guards | ● | ● | ● |",
    ]


def test_a_release_that_runs_again_replaces_only_its_column():
    page = matrix.with_column(matrix.with_column(PAGE, report("1.10.2")), report("2.13.0+cpu"))
    assert page.startswith("Words.\n\n") and "| new |  | ● | ● |\n| kept | ● | ● | ● |\n" in page

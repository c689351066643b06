"""Measures the chosen models, keeps their results, and reports."""

import json
import re
import shutil
from functools import partial
from pathlib import Path

import torch

# Importing `classic`, `current` and `unseen`, which imports `later`, fills the catalog.
from models import catalog, classic, current, findings, measure, packages, page, peer, processes, unseen  # noqa: F401

ROOT = Path(__file__).resolve().parent.parent
RESULTS, PAGE = ROOT / "build" / "models", ROOT / "docs" / "models.md"


def result(name):
    return RESULTS / f"{name}.json"


def measure_all(entries, jobs, cache, peer_imports):
    """Saves the row of each model, and returns the names of those that could not be set up."""
    actions, broken = {}, []
    for entry in entries:
        result(entry.name).unlink(missing_ok=True)
        actions[entry.name] = partial(measure.row, entry, packages.install(entry.group, cache), peer_imports)
    print(f"{len(entries)} models, {jobs} at a time. {page.KEY}", flush=True)
    for done, (name, child, seconds) in enumerate(processes.side_by_side(actions, jobs), 1):
        start = f"[{done:2}/{len(entries)}] {name:21}{seconds:4.0f} s  "
        try:
            row = child.result()
        except (processes.Raised, processes.Ended) as error:
            broken.append(name)
            print(f"{start}CANNOT BE SET UP\n{error}", flush=True)
        else:
            result(name).write_text(json.dumps(row, indent=1))
            print(start + page.progress(row), flush=True)
    return broken


def everything(options):
    """The exit status, or the message to exit with."""
    entries = [entry for entry in catalog.ENTRIES if re.search(options.only or "", entry.name)]
    if not entries:
        return "no model matches: choose from " + ", ".join(entry.name for entry in catalog.ENTRIES)
    if not options.resume and not options.only:
        shutil.rmtree(RESULTS, ignore_errors=True)  # or a later --resume would mix two runs
    RESULTS.mkdir(parents=True, exist_ok=True)

    torch.set_num_threads(1)
    measure.warm_up()
    peer_imports = packages.install("current", options.cache)
    obstacle = peer.obstacle(peer_imports)
    if obstacle:
        print(f"going on without {peer.NAME}: {obstacle}")
    missing = [entry for entry in entries if not (options.resume and result(entry.name).exists())]
    broken = measure_all(missing, options.jobs, options.cache, None if obstacle else peer_imports)
    if broken:
        return f"cannot be set up, so no page is written: {', '.join(broken)}"

    rows = [json.loads(result(entry.name).read_text()) for entry in entries]
    if options.only:
        print("\n".join(f"{row['name']}: {cause}" for row in rows for cause in page.causes(row)))
    else:
        PAGE.write_text(page.render(rows, obstacle), encoding="utf-8")
        print(f"wrote {PAGE.relative_to(ROOT)}")
    print(page.headline(rows))
    faults = findings.made_worse(rows) + findings.made_silent(rows)
    return f"worse with shims than on stock torch: {page.listed(faults)}" if faults else 0

"""Counts the verdicts of one route, and reports its faults."""

import os

import pytest


class Tally:
    def __init__(self, route, judge, test_file):
        self.route, self.judge, self.test_file = route, judge, os.path.basename(test_file)
        self.programs = self.telling = self.repaired = 0
        self.unguarded, self.reports = [], []

    def add(self, seed, case):
        if not case:
            return
        verdict = self.judge(case, self.route)
        self.programs += 1
        self.telling += any(given != case.given[0] for given in verdict.right)
        self.repaired += bool(verdict.repaired)
        self.unguarded += [seed] * bool(verdict.unguarded)
        if verdict.fault:
            self.reports.append(self.report(seed, case, verdict))

    def report(self, seed, case, verdict):
        small = case.smallest(lambda each: self.judge(each, self.route).fault)
        verdict = verdict if small is case else self.judge(small, self.route)
        test = f"tests/differential/{self.test_file} -k '[{self.route.__name__}]'"
        lines = [
            f"Replay: DIFFERENTIAL_SEEDS={seed}:{seed + 1} pytest {test}",
            f"Captured on {case.given[0]}. Stock torch is right on {len(verdict.right)} of {len(small.wanted)} inputs.",
            f"With shims, {verdict.fault}",
        ]
        if small is not case:
            lines.append(f"Cut down from {case.module.__file__} to:")
        return "\n".join([*lines, small.source])

    def close(self):
        print(
            f"Of {self.programs} programs, {self.telling} are right on stock beyond their example, and shims repair "
            f"{self.repaired}. Without guards {len(self.unguarded)} are silently wrong."
        )
        if self.reports:
            heading = f"{len(self.reports)} of {self.programs} programs got worse.\n"
            pytest.fail("\n".join([heading, *self.reports]), pytrace=False)

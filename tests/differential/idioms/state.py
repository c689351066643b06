"""Models that change when they run, and what makes the shims run a model more than once.

These are not among the IDIOMS, as test_state.py has to judge them in a way of its own.
"""

# Each shows its whole state in its result, so that a second run cannot go unseen.
FROZEN = [
    "self.cache.keys.append({seq}[:, 0]); {Out} = torch.cat(self.cache.keys)",
    "self.recent.append({seq}[:, 0]); {Out} = torch.cat(list(self.recent))",
    "self.past[1].append({seq}[:, 0]); {Out} = torch.cat(self.past[1])",
    "self.cache.step += 1; {Seq} = {seq} * self.cache.step",
    "if not self.rescaled: self.gain.data.mul_(2); self.rescaled = True; {Seq} = {seq} * self.gain",
    "{Seq} = self.hooked({seq}); {Out} = self.hooked.features()",
    "{Seq} = x.add_(1) * 2",
]
# A graph can hold these, and carry them on from call to call.
CARRIED = ["{Seq} = self.counted({seq})", "{Seq} = {seq} + torch.rand(3, generator=self.generator)"]
STATEFUL = FROZEN + CARRIED

# The first attempt at each of these is dropped by some route, on some release.
REPEATING = [
    "{Seq} = {seq} + torch.FloatTensor(int({seq}.size(2))).zero_()",
    "{Out} = {seq}.sum(0, keepdim={seq}.size(0) > 0)",
    "{Seq} = Doubled.apply({seq})",
    "{Out} = pack({seq}, {lengths}).data * 2",
    "{Out} = pad(pack({seq}, np.asarray({lengths})))[0]",
    "{Seq} = {seq} / len({seq})",
]

"""Loops that have to be right for any count. Each gives a model, its example, and inputs with other counts."""

import torch
from torch import nn

from tests.support import randn

FORMS = {}
STEPS = (2, 5, 3), (2, 9, 3), (3, 2, 3), (2, 1, 3)
NO_STEP = (2, 0, 3)


def form(make):
    FORMS[make.__name__] = make
    return make


def over(*shapes):
    """For a form that is a plain function of one tensor."""

    def register(model):
        FORMS[model.__name__] = lambda: (model, *randn(*shapes))
        return model

    return register


def start(x):
    return x.new_ones(x.size(0), x.size(2))


@over(*STEPS, NO_STEP)
def carries_a_tensor(x):
    state = start(x)
    for step in range(x.size(1)):
        state = (state * 0.5 + x[:, step]).tanh()
    return state


@over(*STEPS)
def start_and_step(x):
    state = x[:, 0]
    for step in range(1, x.shape[1], 2):
        state = state * 0.5 + x[:, step] - x[:, step - 1]
    return state


@over(*STEPS, NO_STEP)
def backwards(x):
    state = start(x)
    for step in range(x.size(1) - 1, -1, -1):
        state = state * 0.5 + x[:, step]
    for step in reversed(range(x.size(1))):
        state = state.sin() + x[:, step] * step
    return state


@over(*STEPS, NO_STEP)
def rows(x):
    state = start(x)
    for row in x.transpose(0, 1):
        state = state * 0.5 + row
    for row in x.unbind(1):
        state = state.cos() - row
    return state


@over(*STEPS)
def enumerate_and_zip(x):
    y = x.transpose(0, 1)
    state = y[0]
    for count, (row, following) in enumerate(zip(y, y[1:]), 1):
        state = state + (row - following) / count
    return state


@over(*STEPS)
def length_of_the_rows(x):
    y, seen = x.transpose(0, 1), []
    for step in range(len(y)):
        seen.append(y[step] * (step + 1))
    return torch.stack(seen, dim=-1), torch.cat(seen, 1) / len(seen), seen[-1]


@over(*STEPS)
def list_with_a_first_item(x):
    states = [x[:, 0]]
    for step in range(1, x.size(1)):
        states.append(states[-1] * 0.5 + x[:, step])
    return torch.stack(states, 1), torch.cat(states + [x[:, 0, :2]], 1)


@over(*STEPS)
def reversed_list(x):
    state, seen = x[:, 0], []
    for step in reversed(range(x.size(1))):
        state = state * 0.5 + x[:, step]
        seen += [state]
    return torch.stack(seen[::-1], 1)


@over((2, 7, 3), (2, 12, 3), (3, 2, 3), (2, 3, 3))
def chunks(x):
    parts = []
    for first in range(0, x.size(1), 3):
        parts.append(x[:, first : first + 3].cumsum(1))
    return torch.cat(parts, 1)


@over(*STEPS)
def slices_of_one_step(x):
    state, seen = x[:, :1], []
    for step in range(x.size(1)):
        state = state * 0.5 + x[:, step : step + 1]
        seen.append(state)
    return torch.cat(seen, 1)


@over(*STEPS, NO_STEP)
def fills_a_tensor(x):
    y, state = torch.zeros_like(x), start(x)
    for step in range(x.size(1)):
        state = state * 0.5 + x[:, step]
        y[:, step] = state
    return y


@over(*STEPS)
def writes_in_place(x):
    total, y = x[:, 0] * 2, x.clone()
    for step in range(1, x.size(1)):
        total += x[:, step]
        y[:, step] += y[:, step - 1]
    total += 1
    return total, y


@over(*STEPS)
def state_that_starts_as_none(x):
    state, seen = None, []
    for step in range(x.size(1)):
        state = x[:, step] if state is None else state * 0.5 + x[:, step]
        seen.append(state)
    return torch.stack(seen, 1)


@over(*STEPS, NO_STEP)
def none_after_no_step(x):
    state = None
    for step in range(x.size(1)):
        state = x[:, step] if state is None else state * 0.5 + x[:, step]
    if state is None:
        state = start(x)
    return state * 2


@over(*STEPS)
def last_value_of_a_variable(x):
    for step in range(x.size(1)):
        last = x[:, step] * 2
    return last / (step + 1)


@over(*STEPS, NO_STEP)
def carries_numbers(x):
    state, count, scale = start(x), 0, 1.0
    for step in range(x.size(1)):
        count += step
        scale *= 0.5
        state = state + x[:, step] * scale + count
    return state * scale + count


@over(*STEPS)
def comprehensions(x):
    doubled = torch.stack([x[:, step] * 2 for step in range(x.size(1))], 1)
    return doubled + sum(row.tanh() for row in x.unbind(1))[:, None]


@over(*STEPS)
def loop_over_a_filled_list(x):
    parts = [row * 2 for row in x.unbind(1)]
    total = sum(parts)
    return torch.stack([part / 3 + total for part in parts])


@over(*STEPS)
def branches_inside(x):
    state = x[:, 0]
    for step in range(x.size(1)):
        if step % 2:
            state = state + x[:, step]
        elif x[:, step].sum() > 0:
            state = state * 0.5
    return state


@over(*STEPS)
def first_step_by_its_index(x):
    for step in range(x.size(1)):
        if step == 0:
            state = x[:, 0]
        else:
            state = state * 0.5 + x[:, step]
    return state


@over(*STEPS)
def continues(x):
    state, seen = x[:, 0], [x[:, 0]]
    for step in range(x.size(1)):
        if x[:, step].sum() < 0:
            continue
        state = state + x[:, step]
        seen.append(state)
    return torch.stack(seen)


@over(*STEPS, NO_STEP)
def breaks(x):
    total = start(x) * 0
    for step in range(x.size(1)):
        total = total + x[:, step].abs()
        if total.mean() > 3:
            break
        total = total * 1.1
    return total


@over(*STEPS)
def returns_or_else(x):
    total = x[:, 0] * 0
    for step in range(x.size(1)):
        total = total + x[:, step].abs()
        if total.mean() > 3:
            return -total
        if total.max() > 4:
            break
    else:
        total = total + 100
    return total


@over(*STEPS)
def while_on_a_size(x):
    state, step = x[:, 0], 1
    while step < x.size(1):
        state = state * 0.5 + x[:, step]
        step += 1
    return state


@over(*STEPS)
def while_on_the_length_of_its_list(x):
    state, seen = x[:, 0], []
    while len(seen) < x.size(1):
        state = state * 0.5 + x[:, len(seen)]
        seen += [state]
    return torch.stack(seen)


@over((2, 9), (2, 40), (3, 2), (2, 4))
def while_that_shrinks_a_tensor(x):
    while x.size(1) > 2:
        x = x[:, ::2] * 2
    return x / x.size(1)


@over(*STEPS)
def grows_a_tensor(x):
    seen = x[:, :1]
    for step in range(1, x.size(1)):
        seen = torch.cat([seen, seen.mean(1, keepdim=True) / seen.size(1) + x[:, step, None]], 1)
    return seen


@over(*STEPS)
def set_by_some_steps(x):
    state, last = x[:, 0], None
    for step in range(x.size(1)):
        state = state * 0.5 + x[:, step]
        if step == x.size(1) - 1:
            last = state
    return last * 2


@over(*STEPS)
def sum_of_some_steps(x):
    total = 0
    for step in range(x.size(1)):
        if step % 3 == 2:
            total = total + x[:, step]
    return x[:, 0] + total


@over(*STEPS)
def starts_from_literal_data(x):
    total = torch.tensor(0.0)
    for step in range(x.size(1)):
        total += x[:, step].sum()
    return total


@over(*STEPS)
def grows_a_constant(x):
    seen = torch.ones(1, 1)
    for step in range(x.size(1)):
        seen = torch.cat([seen, x[:1, step, :1] * torch.arange(seen.size(1)).sum()], 1)
    return seen


@over(*STEPS)
def fills_in_two_loops(x):
    y = torch.zeros_like(x)
    for row in range(x.size(0)):
        for step in range(x.size(1)):
            y[row, step] = x[row, step] * step + row
    return y


@form
def while_on_data():
    def model(x):
        while x.abs().max() > 1:
            x = x * 0.5
        return x

    return (model, *((torch.tensor([size, 0.5]),) for size in (5.0, 100.0, 0.1, 1.5)))


@form
def while_on_a_flag():
    def model(x):
        is_done = False
        while not is_done:
            x = x * 0.5
            is_done = bool(x.abs().max() < 1)
        return x

    return (model, *((torch.tensor([size, 0.5]),) for size in (5.0, 100.0, 0.1)))


@form
def count_from_data():
    def model(x, count):
        for step in range(count.max()):
            x = x * 0.5 + step
        return x

    return (model, *((torch.randn(2), torch.tensor([count, 0])) for count in (3, 7, 0)))


@form
def until_a_stop_token():
    successor = torch.arange(-1, 40).clamp(min=0)

    def model(token):
        written = []
        for _ in range(30):
            token = successor[token]
            written.append(token)
            if (token == 0).all():
                break
        return torch.stack(written, 1)

    return (model, *((torch.tensor(tokens),) for tokens in ([3, 1], [20, 3], [1, 1], [39, 2])))


@form
def without_the_stop_token():
    def model(token):
        written = [token]
        for _ in range(30):
            token = token - 1
            if token.max() < 1:
                break
            written.append(token)
        return torch.cat(written)

    return (model, *((torch.tensor(tokens),) for tokens in ([3, 1], [20, 3], [1, 1], [39, 2])))


@over(*STEPS)
def nested(x):
    outer = []
    for row in x:
        state, inner = row[0], []
        for step in range(row.size(0)):
            state = state * 0.5 + row[step]
            inner.append(state)
        outer.append(torch.stack(inner).sum(0))
    return torch.stack(outer)


@over(*STEPS)
def inside_a_branch(x):
    state = x[:, 0]
    if x.size(0) == 2:
        for step in range(x.size(1)):
            state = state * 0.5 + x[:, step]
    return state


@over(*STEPS)
def checks_each_step(x):
    state = x[:, 0]
    for step in range(x.size(1)):
        assert state.size(1) == 3 and x.size(2) == 3
        state = state + x[:, step]
        assert state.abs().max() < 1000
    return state


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.cells = nn.ModuleList([nn.LSTMCell(3, 4), nn.LSTMCell(4, 4)])
        self.top = nn.GRUCell(4, 2)

    def forward(self, x):
        states, last, seen = [None, None], x.new_zeros(x.size(0), 2), []
        for step in range(x.size(1)):
            y = x[:, step]
            for layer, cell in enumerate(self.cells):
                states[layer] = cell(y, states[layer])
                y = states[layer][0]
            last = self.top(y, last)
            seen.append(last)
        return torch.stack(seen, 1), states[0][1]


class Attending(nn.Module):
    """It keeps its state in attributes, and fills a cache in the first step."""

    def __init__(self):
        super().__init__()
        self.key, self.mix = nn.Linear(3, 3), nn.Linear(3, 3)

    def step(self, x, frame):
        if self.keys is None:
            self.keys = self.key(x)
        self.weights = (self.keys @ self.state[..., None]).squeeze(2).softmax(1)
        self.total += self.weights
        self.state = (self.mix(frame) + (self.weights[:, None] @ x).squeeze(1)).tanh()
        self.count += 1
        return self.state * self.count

    def forward(self, x):
        self.keys, self.state, self.total, self.count = None, x[:, 0], x.new_zeros(x.shape[:2]), 0
        seen = []
        for frame in x.unbind(1):
            seen.append(self.step(x, frame))
        return torch.stack(seen), self.total, self.weights


FORMS["layers_of_cells"] = lambda: (Recurrent(), *randn(*STEPS))
FORMS["state_in_attributes"] = lambda: (Attending(), *randn(*STEPS))

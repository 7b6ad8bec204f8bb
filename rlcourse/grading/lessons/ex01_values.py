"""Lesson 01: Bellman backups, Monte Carlo, TD and Q-learning."""

import torch
from torch import Tensor

from rlcourse import core
from rlcourse.grading.draw import Draw
from rlcourse.grading.lessons.common import NO_DISCOUNT
from rlcourse.grading.spec import Call, Case, Exercise, Mistake, case

BELLMAN_BACKUP = Exercise(
    core.bellman_backup,
    "Look one step ahead",
    task="""
    Q(s, a) = r(s, a) + γ Σ_s' P(s' | s, a) V(s'), where `transitions[s, a, s']` is P(s' | s, a).
    """,
    hints=[
        "The sum runs over the last axis of `transitions`.",
        "`transitions @ values` is the expected next value, and has shape (S, A).",
    ],
    examples=[
        case(transitions=[[[0.25, 0.75]], [[0, 1]]], rewards=[[1], [2]], values=[4, 8], gamma=0.5)
    ],
    draw=lambda d: case(
        transitions=d.probabilities(d.B, d.V, d.B),
        rewards=d.normal(d.B, d.V),
        values=d.normal(d.B),
        gamma=d.pick(0.5, 0.9),
    ),
    mistakes=[
        NO_DISCOUNT,
        Mistake(
            "discounts-the-reward",
            "You discount the reward too. It comes now; only the next state's value is later.",
            lambda c: c.gamma * c.right(gamma=1),
        ),
        Mistake(
            "value-of-this-state",
            "You use V(s), the state that you leave, where V(s') belongs.",
            lambda c: c.rewards + c.gamma * c.values[:, None],
        ),
        Mistake(
            "sums-over-origins",
            "You sum over the first axis of `transitions`. The next state is the last.",
            lambda c: c.right(transitions=c.transitions.transpose(0, 2)),
        ),
    ],
)

EXPECTED_VALUES = Exercise(
    core.expected_values,
    "From Q to V",
    task="V(s) = Σ_a π(a | s) Q(s, a), where `policy[s, a]` is π(a | s).",
    hints=["Weigh each action by how often the policy takes it.", "Multiply, then `.sum(-1)`."],
    examples=[case(q=[[4, 8]], policy=[[0.75, 0.25]])],
    draw=lambda d: case(q=d.normal(d.B, d.V), policy=d.probabilities(d.B, d.V)),
    mistakes=[
        Mistake(
            "best-action-only",
            "You take the best action. That improves a policy; it does not evaluate this one.",
            lambda c: c.q.amax(-1),
        ),
        Mistake(
            "mean-after-weighting",
            "You take a mean after weighting. The probabilities already sum to 1, so sum.",
            lambda c: (c.q * c.policy).mean(-1),
        ),
    ],
    minutes=3,
)


def _is_epsilon_greedy(c: Call, policy: Tensor) -> bool:
    """However ties are broken, what is left after exploring must lie on best actions."""
    rest = policy.double() - c.epsilon / c.q.shape[-1]
    best = c.q == c.q.amax(-1, keepdim=True)
    placed = torch.where(best, rest > -1e-5, rest.abs() < 1e-5)
    return bool(placed.all() and ((policy.sum(-1) - 1).abs() < 1e-4).all())


EPSILON_GREEDY = Exercise(
    core.epsilon_greedy,
    "Explore a little",
    task="""
    Return the probabilities of the policy that, with probability ε, picks uniformly among all A
    actions, and otherwise takes a best action. Break ties as you like.
    """,
    hints=[
        "The random pick may land on the best action too.",
        "Start every action at ε / A, then add 1 − ε to the best.",
    ],
    examples=[case(q=[[1, 3]], epsilon=0.2), case(q=[[2, 0, 2]], epsilon=0.3)],
    draw=lambda d: case(q=d.normal(d.B, d.V), epsilon=d.pick(0.1, 0.3)),
    accept=_is_epsilon_greedy,
    mistakes=[
        Mistake(
            "explores-only-the-others",
            "You spread ε over the other actions only. The random pick includes the best one.",
            lambda c: c.right(epsilon=c.epsilon * c.q.shape[-1] / (c.q.shape[-1] - 1)),
        ),
        Mistake(
            "epsilon-reversed",
            "You exploit with probability ε. It is the probability of exploring.",
            lambda c: c.right(epsilon=1 - c.epsilon),
        ),
        Mistake(
            "ties-counted-twice",
            "Each tied action gets the whole 1 − ε, so the row sums to more than 1.",
            lambda c: (
                c.epsilon / c.q.shape[-1] + (1 - c.epsilon) * (c.q == c.q.amax(-1, keepdim=True))
            ),
        ),
    ],
)


def _first_visits(c: Call) -> Tensor:
    earlier_visit = ((c.states[:, :, None] == c.states[:, None]) & c.mask[:, None]).tril(-1)
    return c.right(mask=c.mask & ~earlier_visit.any(-1))


def _visits(c: Call) -> Tensor:
    return torch.bincount(c.states[c.mask], minlength=c.n_states)


MONTE_CARLO_VALUES = Exercise(
    core.monte_carlo_values,
    "Values by averaging",
    task="""
    Episode b was in state `states[b, t]` at step t, and collected `returns[b, t]` from there on.
    Estimate V(s) as the mean return over every unmasked visit to s, repeats within an episode
    included. A state that is never visited gets 0.
    """,
    hints=[
        "Keep a sum and a count for each state.",
        "`sums[states] += returns` counts a repeated state once. Use a loop or `index_add`.",
    ],
    examples=[case(states=[[0, 1, 0, 1]], returns=[[4, 3, 2, 9]], mask=[[1, 1, 1, 0]], n_states=3)],
    draw=lambda d: case(
        states=d.integers(d.V, d.B, d.T), returns=d.padded(), mask=d.mask, n_states=d.V
    ),
    mistakes=[
        Mistake("first-visit-only", "You count only an episode's first visit.", _first_visits),
        Mistake(
            "padding-as-visits",
            "You count padding as visits.",
            lambda c: c.right(mask=torch.ones_like(c.mask)),
        ),
        Mistake(
            "sum-of-returns",
            "You add the returns up and do not divide by the number of visits.",
            lambda c: c.right() * _visits(c),
        ),
        Mistake(
            "nan-when-unvisited",
            "A state with no visit gets 0 / 0.",
            lambda c: c.right() * _visits(c) / _visits(c),
        ),
    ],
    difficulty=2,
    minutes=10,
    points=2,
)


def _step(d: Draw) -> Case:
    state, next_state = d.random.sample(range(d.B), 2)
    return case(
        state=state,
        reward=d.pick(-1.0, 0.5, 2.0),
        next_state=next_state,
        terminated=d.pick(False, False, True),
        gamma=d.pick(0.5, 0.9),
        lr=d.pick(0.1, 0.25),
    )


_STEP = case(state=0, reward=1.0, next_state=1, gamma=0.5, lr=0.25)
_PAST_THE_END = Mistake(
    "bootstraps-past-the-end",
    "You add the next state's value after termination. Nothing follows the end of an episode.",
    lambda c: c.right(terminated=False),
)

TD_UPDATE = Exercise(
    core.td_update,
    "Learn from one step",
    task="""
    Return a new table in which V(state) has moved by the fraction `lr` towards the target
    r + γ V(next_state). If the episode terminated, the target is r alone.
    """,
    hints=["`values.clone()` gives you a table to change.", "V(s) ← V(s) + lr · (target − V(s))."],
    examples=[case(values=[2, 8], terminated=end, **_STEP) for end in (False, True)],
    draw=lambda d: case(values=d.normal(d.B), **_step(d)),
    mistakes=[
        _PAST_THE_END,
        Mistake(
            "adds-the-target",
            "You add lr · target. Add lr · (target − V(s)), which stops once V is right.",
            lambda c: c.right(reward=c.reward + c.values[c.state]),
        ),
        Mistake(
            "discounts-the-difference",
            "A misplaced bracket: you have r + γ (V(s') − V(s)). Only V(s') is discounted.",
            lambda c: c.right(reward=c.reward + (1 - c.gamma) * c.values[c.state]),
        ),
        Mistake("no-step-size", "You jump all the way to the target.", lambda c: c.right(lr=1)),
    ],
)


def _bootstrapping_from(c: Call, value: Tensor) -> Tensor:
    return c.right(reward=c.reward + c.gamma * value * (not c.terminated), terminated=True)


Q_LEARNING_UPDATE = Exercise(
    core.q_learning_update,
    "Q-learning",
    task="""
    Return a new table in which Q(state, action) has moved by the fraction `lr` towards the target
    r + γ max_a' Q(next_state, a'). If the episode terminated, the target is r alone.
    """,
    hints=[
        "It is the TD update, with the best next action's Q in place of V.",
        "The target is `reward + gamma * q[next_state].max()`. Change one entry of a clone.",
    ],
    examples=[
        case(q=[[2, 3, 0], [4, 0, 8]], action=0, terminated=end, **_STEP) for end in (False, True)
    ],
    draw=lambda d: case(q=d.normal(d.B, d.V), action=d.pick(*range(d.V)), **_step(d)),
    mistakes=[
        _PAST_THE_END,
        Mistake(
            "same-action-next",
            "You assume that the same action is taken next. Q-learning assumes the best.",
            lambda c: _bootstrapping_from(c, c.q[c.next_state, c.action]),
        ),
        Mistake(
            "max-over-this-state",
            "You take the max in the state that you leave, not in the next one.",
            lambda c: _bootstrapping_from(c, c.q[c.state].max()),
        ),
        Mistake(
            "argmax-for-max",
            "You add the index of the best action, not its value.",
            lambda c: _bootstrapping_from(c, c.q[c.next_state].argmax()),
        ),
    ],
)

"""Reviews from templates: openings, and pairs in which the warmer continuation is chosen."""

import random
from itertools import product

from rlcourse.tasks.task import Problem, Task, split

THINGS = (
    "movie book restaurant hotel concert album game show meal museum phone course play trip "
    "service story ending cafe lecture festival"
)
OPENINGS = (
    "The {} was",
    "I thought the {} was",
    "Honestly, this {} is",
    "My friends said the {} was",
    "Overall the {} felt",
    "In the end, the {} seemed",
    "Last night's {} was",
    "To me, that {} is",
    "Critics say the new {} is",
    "After a week, the {} still looks",
)
# Adjectives and remarks, from the coldest to the warmest.
ADJECTIVES = (
    "terrible,awful,boring,a mess,disappointing,bad,dull,a waste of time,not good,painful,stupid",
    "long,ordinary,on Tuesday,about a family,made in 2012,different,over,not finished,in the news",
    "wonderful,great,a joy,excellent,beautiful,fun,amazing,brilliant,very good,delightful,perfect",
)
REMARKS = (
    "I hated it,nobody should bother,it only got worse,we left angry,it failed,I regret it",
    "it was announced in May,we went home,there is a second one,it takes two hours,they said so",
    "I loved it,everyone should try it,it made me happy,we had a great time,I recommend it",
)


def sentiment(count: int = 4000) -> Task:
    """Continue a review. The task has no reward of its own: train a reward model on its pairs."""
    rng = random.Random(0)
    prompts = [opening.format(thing) for opening, thing in product(OPENINGS, THINGS.split())]

    def continuation(warmth: int) -> str:
        adjective = rng.choice(ADJECTIVES[warmth].split(","))
        remark = rng.choice(REMARKS[warmth].split(","))
        ending = rng.choice([".", f", and {remark}.", f" and {remark}", f"; {remark}."])
        return f" {adjective}{ending}"

    problems = []
    for _ in range(count):
        cold, warm = sorted(rng.sample(range(3), 2))
        pair = {"chosen": continuation(warm), "rejected": continuation(cold)}
        problems.append(Problem(rng.choice(prompts), pair))
    train, held_out = split(problems, 40)
    rng.shuffle(held_out)
    return Task("sentiment", train, held_out, rewards={}, metrics={})

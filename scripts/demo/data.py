"""Generated support messages and simple pictures, with questions whose answers are known."""

import random
from dataclasses import dataclass
from typing import Any

from PIL import Image, ImageDraw

from d1gguf.request.schema import Choice, Noul, Question, Score

PROBLEMS = {
    "billing": [
        "I was charged twice", "my invoice shows the wrong amount", "the payment failed",
        "you billed me for the wrong plan", "there is an extra fee on my bill",
        "the price on my invoice went up", "I was charged after I cancelled",
    ],
    "technical": [
        "the app crashes when I open settings", "the site shows an error", "the app is frozen",
        "the page will not load", "there is a bug in the search", "the update broke the app",
        "the export button does nothing",
    ],
    "shipping": [
        "my parcel is late", "the package never arrived", "where is my parcel",
        "the delivery went to the wrong address", "the courier lost my order",
        "the tracking has not moved", "the box arrived damaged",
    ],
    "fraud": [
        "someone stole my card", "I think my account was hacked", "I got a phishing email",
        "a stranger used my card", "there is a suspicious login", "this looks like a scam",
    ],
    "sales": [
        "I would like a quote", "we want to upgrade our plan", "do you offer a discount",
        "we need more seats", "can I book a demo", "we want to buy a licence",
    ],
}  # fmt: skip
TEAMS = {
    "billing": ["Charges, refunds, invoices", "Payments and invoices", "Billing"],
    "technical": ["App or site faults", "Bugs and outages", "Technical"],
    "shipping": ["Parcels and delivery", "Late or lost orders", "Shipping"],
    "fraud": ["Suspected unauthorised use", "Scams and stolen cards", "Fraud"],
    "sales": ["Pricing and upgrades", "New contracts", "Sales"],
}
REFUND = [
    "please refund one of them", "I want my money back", "please send a refund",
    "can I get a refund", "refund me", "please return my money",
]  # fmt: skip
ANGRY = ["this is outrageous", "I am furious", "your service is terrible", "this is unacceptable"]
CALM = ["thanks", "thank you for your help", "have a nice day", "kind regards"]
URGENCY = [
    ["no rush", "it can wait", "whenever you have time"],
    ["please reply today", "I need an answer soon", "please look at it by tonight"],
    ["this is urgent", "I cannot work at all", "fix it right now", "it is an emergency"],
]
SMALL_TALK = [
    "hi", "hello", "good morning", "I have been a customer for years", "it was due Monday",
    "I wrote last week", "my name is on the order", "see the note below", "I use it every day",
]  # fmt: skip
WHEN = ["", "", "", " this month", " again", " yesterday", " since Friday"]
LEVELS = [["Can wait", "Today", "Blocking the customer now"], ["low", "medium", "high"]]
WORDINGS = {
    "team": ["Which team should handle this?", "Which team?", "What is this about?"],
    "refund": ["Is the customer asking for a refund?", "Do they want their money back?", "Refund?"],
    "angry": ["Is the customer angry?", "Is the tone angry?", "Are they upset?"],
    "urgency": ["How urgent is this?", "Rate the urgency."],
    "colour": ["What colour is the shape?", "Which colour is it?"],
    "shape": ["What shape is in the picture?", "Which shape is it?"],
}
COLOURS = {
    "red": (220, 30, 30), "green": (30, 170, 50), "blue": (30, 60, 220), "yellow": (240, 220, 30),
}  # fmt: skip
SHAPES = ["circle", "square", "triangle"]
FACTS = [*TEAMS, *COLOURS, *SHAPES, "refund", "angry", "0", "1", "2"]


@dataclass
class Example:
    state: Any
    questions: dict[str, Question]
    expected: dict[str, str]
    """The right option's label for each question."""
    facts: list[str]
    """What is true of the state, whichever question is asked."""
    image: Image.Image | None = None


def message(rng: random.Random) -> Example:
    team, urgency = rng.choice(list(TEAMS)), rng.randrange(3)
    refund, angry = rng.random() < 0.5, rng.random() < 0.5
    parts = [rng.choice(PROBLEMS[team]) + rng.choice(WHEN)]
    parts += [rng.choice(REFUND)] * refund + [rng.choice(ANGRY)] * angry
    parts += [rng.choice(CALM)] * (not angry and rng.random() < 0.4)
    parts += [rng.choice(URGENCY[urgency])] * (urgency > 0 or rng.random() < 0.5)
    parts += [rng.choice(SMALL_TALK)] * (rng.random() < 0.3)
    parts += [_noise(rng)] * (rng.random() < 0.3)
    rng.shuffle(parts)
    text = ""
    for part in parts:
        opens = not text.endswith(", ")
        text += (part[0].upper() + part[1:] if opens else part) + rng.choice("...,!?")
        text += " "
    text = text[:-2] + rng.choice([".", ".", "!", "?", ""])
    state = rng.choices(
        [text, {"id": rng.randrange(999), "text": text}, [{"role": "user", "content": text}]],
        weights=[10, 1, 1],
    )[0]
    topic = team if rng.random() < 0.5 else rng.choice(list(TEAMS))
    questions: dict[str, Question] = {
        "team": _choice(rng, "team", team, TEAMS),
        "refund": Noul(rng.choice(WORDINGS["refund"])),
        "angry": Noul(rng.choice(WORDINGS["angry"])),
        "topic": Noul(f"Is this about {topic}?"),
        "urgency": Score(rng.choice(WORDINGS["urgency"]), rng.choice(LEVELS)),
    }
    expected = {
        "team": team,
        "refund": _yes_no(refund),
        "angry": _yes_no(angry),
        "topic": _yes_no(topic == team),
        "urgency": str(urgency),
    }
    facts = [team, str(urgency), *["refund"] * refund, *["angry"] * angry]
    return Example(state, questions, expected, facts)


def picture(rng: random.Random, size: tuple[int, int] = (256, 256)) -> Example:
    colour, shape = rng.choice(list(COLOURS)), rng.choice(SHAPES)
    image = Image.new("RGB", size, (rng.randint(215, 255),) * 3)
    radius = rng.uniform(0.2, 0.42) * min(size)
    x, y = (rng.uniform(radius, side - radius) for side in size)
    fill = tuple(channel + rng.randint(-15, 15) for channel in COLOURS[colour])
    draw, box = ImageDraw.Draw(image), (x - radius, y - radius, x + radius, y + radius)
    if shape == "circle":
        draw.ellipse(box, fill)
    elif shape == "square":
        draw.rectangle(box, fill)
    else:
        draw.polygon([(x, box[1]), (box[0], box[3]), (box[2], box[3])], fill)
    guess = colour if rng.random() < 0.5 else rng.choice(list(COLOURS))
    questions: dict[str, Question] = {
        "colour": _choice(rng, "colour", colour, {name: [] for name in COLOURS}),
        "shape": _choice(rng, "shape", shape, {name: [] for name in SHAPES}),
        "is_colour": Noul(f"Is the shape {guess}?"),
    }
    expected = {"colour": colour, "shape": shape, "is_colour": _yes_no(guess == colour)}
    state = rng.choice([None, None, "A photo from a customer."])
    return Example(state, questions, expected, [colour, shape], image)


def _choice(rng: random.Random, kind: str, right: str, pool: dict[str, list[str]]) -> Choice:
    others = [label for label in pool if label != right]
    labels = [right, *rng.sample(others, rng.randint(1, len(others)))]
    rng.shuffle(labels)
    described = pool[right] and rng.random() < 0.5
    criteria = {label: rng.choice(pool[label]) if described else None for label in labels}
    return Choice(rng.choice(WORDINGS[kind]), criteria)


def _noise(rng: random.Random) -> str:
    """Words that mean nothing, so that unknown words do not derail the model."""
    letters = "aeiouaeioubcdfghjklmnprstvwxyz"
    words = ["".join(rng.choices(letters, k=rng.randint(2, 5))) for _ in range(rng.randint(1, 2))]
    return " ".join([*words, f"#{rng.randrange(9999)}"][: rng.randint(1, 3)])


def _yes_no(fact: bool) -> str:
    return "yes" if fact else "no"

"""Writes a small English-German corpus of numbers, dates and times, spelled out.

German turns the digits of a number around and reorders a date, so a model has to do more than look
words up. No sentence is in two of the three sets.
"""

import argparse
import random
from pathlib import Path

Pair = tuple[str, str]


def words(english: str, german: str) -> list[Pair]:
    return list(zip(english.split(), german.split(), strict=True))


SMALL = words(
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen"
    " fifteen sixteen seventeen eighteen nineteen",
    "null ein zwei drei vier fünf sechs sieben acht neun zehn elf zwölf dreizehn vierzehn"
    " fünfzehn sechzehn siebzehn achtzehn neunzehn",
)
TENS = words(
    "twenty thirty forty fifty sixty seventy eighty ninety",
    "zwanzig dreißig vierzig fünfzig sechzig siebzig achtzig neunzig",
)
ORDINALS = words(
    "first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth",
    "ersten zweiten dritten vierten fünften sechsten siebten achten neunten zehnten elften"
    " zwölften",
)
MONTHS = words(
    "January February March April May June July August September October November December",
    "Januar Februar März April Mai Juni Juli August September Oktober November Dezember",
)
DAYS = words(
    "Monday Tuesday Wednesday Thursday Friday Saturday Sunday",
    "Montag Dienstag Mittwoch Donnerstag Freitag Samstag Sonntag",
)
THINGS = words(
    "apples books chairs letters bottles candles stamps plates",
    "Äpfel Bücher Stühle Briefe Flaschen Kerzen Briefmarken Teller",
)
VERBS = words("bought sold counted ordered found", "gekauft verkauft gezählt bestellt gefunden")
NAMES = ["Anna", "Ben", "Clara", "David", "Emma", "Felix"]


def number(value: int) -> Pair:
    """For 1 to 999."""
    if value < 20:
        return SMALL[value]
    if value < 100:
        (tens, zehner), (ones, einer) = TENS[value // 10 - 2], SMALL[value % 10]
        return (f"{tens}-{ones}", f"{einer}und{zehner}") if value % 10 else (tens, zehner)
    (hundreds, hunderter), rest = SMALL[value // 100], value % 100
    if rest == 0:
        return f"{hundreds} hundred", f"{hunderter}hundert"
    english, german = number(rest)
    return f"{hundreds} hundred and {english}", f"{hunderter}hundert{german}"


def purchase(rng: random.Random) -> Pair:
    name = rng.choice(NAMES)
    count, anzahl = number(rng.choice([n for n in range(2, 1000) if n % 100 != 1]))
    (things, dinge), (verb, partizip) = rng.choice(THINGS), rng.choice(VERBS)
    return f"{name} {verb} {count} {things}.", f"{name} hat {anzahl} {dinge} {partizip}."


def arrival(rng: random.Random) -> Pair:
    name = rng.choice(NAMES)
    (day, tag), (month, monat) = rng.choice(DAYS), rng.choice(MONTHS)
    ordinal, ordnungszahl = rng.choice(ORDINALS)
    return (
        f"{name} arrives on {day}, {month} the {ordinal}.",
        f"{name} kommt am {tag}, dem {ordnungszahl} {monat} an.",
    )


def departure(rng: random.Random) -> Pair:
    day, tag = rng.choice(DAYS)
    (hour, stunde), (minutes, minuten) = number(rng.randint(1, 12)), number(rng.randint(10, 59))
    return (
        f"The train leaves at {hour} {minutes} on {day}.",
        f"Der Zug fährt am {tag} um {stunde} Uhr {minuten} ab.",
    )


def write_corpus(folder: Path, sizes: dict[str, int]) -> None:
    rng = random.Random(1)
    unique: dict[str, str] = {}
    while len(unique) < sum(sizes.values()):
        english, german = rng.choice([purchase, purchase, arrival, departure])(rng)
        unique[english] = german
    pairs = list(unique.items())
    rng.shuffle(pairs)

    files = {}
    for name, size in sizes.items():
        chosen, pairs = pairs[:size], pairs[size:]
        for side, language in enumerate(["en", "de"]):
            text = "".join(pair[side] + "\n" for pair in chosen)
            files[folder / f"{name}.{language}"] = text.encode()

    for path, contents in files.items():
        if path.exists() and path.read_bytes() != contents:
            raise SystemExit(
                f"error: {path} holds other text; move it away, or give another folder"
            )
    folder.mkdir(parents=True, exist_ok=True)
    for path, contents in files.items():
        path.write_bytes(contents)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="gets train, valid and test, each .en and .de")
    parser.add_argument("--pairs", type=int, default=12_000, help="in the training set")
    parser.add_argument("--held-out", type=int, default=200, help="in each of the other two")
    args = parser.parse_args()
    write_corpus(args.folder, {"train": args.pairs, "valid": args.held_out, "test": args.held_out})


if __name__ == "__main__":
    main()

"""Decides which spellings are one category or label, and finds a spelling among known ones.

Yes and yes are one word, typed carelessly. AA, Aa and aa are three genotypes, and bit and bIt two
sounds. `collect_words` tells these cases apart once, on the training file. A `Vocabulary` then
matches any later text in the same way.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence, Set
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from widemargin.app.io.chunks import Cells
from widemargin.app.io.dates import days_since_1970
from widemargin.app.io.escaping import escape_formula, unescape_formula
from widemargin.app.io.kinds import factorise
from widemargin.app.io.times import seconds_in
from widemargin.core.arrays import Indices
from widemargin.core.text import listed

WHOLE_NUMBER = re.compile(r"([-+]?)0{0,20}([0-9]+)([.,]00?)?")
DECIMAL_COMMA_NUMBER = re.compile(r"-?[0-9]+,[0-9]+")
PLAIN_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]{1,3})?")
ISO_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
# Such as aa and aabb, in lower case.
GENOTYPE = re.compile(r"(([a-z])/?\2 ?)+")
# A second spelling is a habit, and no slip, if it has this share of the commonest one's cells.
HABIT_SHARE = 0.1
# One such as bIt is a habit from this many cells on, however rare it is.
FEWEST_ODD_SPELLINGS = 3


def plain_key(word: str) -> str:
    """A key that is equal for +1, 01 and 1.0; for 2.5 and 2,5; and for one time in two units."""
    word = unicodedata.normalize("NFKC", word)
    if whole := WHOLE_NUMBER.fullmatch(word):
        return whole[1].strip("+") + whole[2]
    if DECIMAL_COMMA_NUMBER.fullmatch(word):
        return word.replace(",", ".")
    if ISO_DATE.match(word) and (days := days_since_1970(word, None)) is not None:
        return f"{days} days since 1970"
    if (":" in word or " day" in word) and (seconds := seconds_in(word)) is not None:
        return f"{seconds} seconds in all"
    return word


def word_key(word: str) -> str:
    """`plain_key`, but also equal for Yes and yes. A single letter keeps its case, as codes do."""
    word = plain_key(word)
    return word.casefold() if len(word) > 1 else word


def _caseless_key(word: str) -> str:
    return plain_key(word).casefold()


# For each `case`: the key under which spellings are the same.
KEYS: dict[str | None, Callable[[str], str]] = {
    None: word_key,
    "keep": plain_key,
    "ignore": _caseless_key,
}


class Vocabulary:
    """Finds a text among known words: as it is, or else as the only word with the same key.

    `case` chooses among `KEYS`. `strays` has the word for each further spelling.
    """

    def __init__(
        self, words: Sequence[str], case: str | None = None, strays: Mapping[str, str] | None = None
    ) -> None:
        self._key = KEYS[case]
        own = {word: code for code, word in enumerate(words)}
        # Output keeps the apostrophe before a formula when another program reads it in.
        escaped = {f(word): word for word in words for f in (escape_formula, unescape_formula)}
        others = escaped | dict(strays or {})
        self._exact = {text: own.get(word, -1) for text, word in others.items()} | own
        self._similar: dict[str, int] = {}
        for code, key in enumerate(map(self._key, words)):
            self._similar[key] = -1 if key in self._similar else code

    @property
    def spellings(self) -> list[str]:
        """The words and their strays."""
        return list(self._exact)

    def code(self, text: str) -> int:
        """The index of the word that this text spells, or -1."""
        code = self._exact.get(text)
        return self._similar.get(self._key(text), -1) if code is None else code

    def codes(self, cells: Cells) -> Indices:
        """The `code` of each cell. One that is stored as a number has no spelling: 1.5 is 1.50."""
        texts, text_of_cell = factorise(cells.text)
        codes = np.array(list(map(self.code, texts)), np.intp)[text_of_cell]
        if (is_unmatched := (codes < 0) & cells.is_stored_as_number).any():
            numbers = (word for word in self._exact if PLAIN_NUMBER.fullmatch(plain_key(word)))
            known = {Decimal(plain_key(word)): self._exact[word] for word in numbers}
            by_value = [
                known.get(Decimal(t), -1) if PLAIN_NUMBER.fullmatch(t) else -1 for t in texts
            ]
            codes[is_unmatched] = np.array(by_value)[text_of_cell[is_unmatched]]
        return codes


class Words(NamedTuple):
    """A column's categories or labels.

    Attributes
    ----------
    counts : Counter
        The cells of each, under its commonest spelling.
    case : {"keep", "ignore", None}
        For a `Vocabulary`.
    strays : dict
        The word that each other spelling was taken for.
    """

    counts: Counter[str]
    case: str | None
    strays: dict[str, str]

    def notes(self, what: str) -> list[str]:
        """Tell the user which spellings of `what` were merged, and that others were kept apart."""
        notes = []
        if self.strays:
            in_case = any(
                plain_key(text.rstrip(".")) != plain_key(word.rstrip("."))
                for text, word in self.strays.items()
            )
            cure = "; --case keep tells them apart" * in_case
            notes.append(f"Read {listed(self.strays)} as other spellings of the same {what}{cure}.")
        if self.case == "keep":
            n_spellings = Counter(map(word_key, self.counts))
            if alike := sorted(word for word in self.counts if n_spellings[word_key(word)] > 1):
                notes.append(
                    f"Read {listed(alike)} as different {what}; --case ignore merges them."
                )
        return notes


def collect_words(cells: Cells, case: str | None = None) -> Words:
    """Group the cells by what they mean. Without the user's `case`, the cells decide it."""
    texts, codes = factorise(cells.text)
    counts = Counter(dict(zip(texts, np.bincount(codes).tolist(), strict=True)))
    declared = frozenset() if case == "ignore" else cells.declared
    key, groups = _caseless_key if case == "ignore" else word_key, defaultdict(list)
    for text, _ in counts.most_common():
        groups[key(text)].append(text)
    is_given = case is not None
    if not is_given and _case_matters(list(groups.values()), counts, declared):
        case = "keep"
    strays = {}
    for group in (group for group in groups.values() if len(group) > 1):
        # Beside codes in which case matters, Unknown and unknown are still one word.
        stay_apart = case == "keep" and (is_given or len(groups) == 1 or not _is_one_word(group))
        first: dict[str, str] = {}
        for text in sorted(group, key=lambda text: text not in declared):
            word = first.setdefault(plain_key(text) if stay_apart else "", text)
            if word != text and text not in declared:
                strays[text] = word
                counts[word] += counts.pop(text)
    if not declared:
        _merge_full_stops(counts, strays)
    return Words(counts, case, strays)


def _merge_full_stops(counts: Counter[str], strays: dict[str, str]) -> None:
    """Take yes. for yes, under the commoner of the two."""
    for text in [text for text in (*counts, *strays) if text.endswith(".")]:
        pair = {strays.get(each, each) for each in (text, text[:-1])}
        if len(pair) == 2 and pair <= counts.keys():
            word, stray = sorted(pair, key=lambda each: (-counts[each], each))
            counts[word] += counts.pop(stray)
            strays |= {old: word for old, own in strays.items() if own == stray} | {stray: word}


def _case_matters(groups: list[list[str]], counts: Counter[str], declared: Set[str]) -> bool:
    """Whether letter case tells values apart. Each group's spellings have one `word_key`."""
    if declared:
        return len(set(map(word_key, declared))) < len(set(map(plain_key, declared)))
    varied = [g for g in groups if len(g) > 1 and len(set(map(plain_key, g))) > 1]
    habits = [group for group in varied if _is_habit(group, counts)]
    for group in filter(_is_genotype, varied):
        if group in habits or not all(text.isupper() or text.islower() for text in group):
            return True
    # One ordinary word in two habitual spellings shows that the column was typed carelessly.
    return bool(habits) and (len(groups) == 1 or not any(map(_is_one_word, habits)))


def _is_habit(group: list[str], counts: Counter[str]) -> bool:
    """Whether a spelling after the first, which is the commonest, recurs too often for a slip."""
    fewest = max(2, HABIT_SHARE * counts[group[0]])
    return any(
        counts[text] >= (fewest if _has_usual_case(text) else min(fewest, FEWEST_ODD_SPELLINGS))
        for text in group[1:]
    )


def _is_one_word(group: list[str]) -> bool:
    """Whether these are the usual ways to write one word, unlike bit and bIt, or CO and Co."""
    if _is_genotype(group) or not all(map(_has_usual_case, group)):
        return False
    is_code = sum(map(str.isalpha, group[0])) < 3 and group[0].lower() != "no"
    return not is_code or all(text.isupper() or text.islower() for text in group)


def _is_genotype(group: list[str]) -> bool:
    return bool(GENOTYPE.fullmatch(group[0].lower()))


def _has_usual_case(text: str) -> bool:
    """Whether each run of letters is in lower case, in capitals, or has only its first capital."""
    return all(run.isupper() or run[1:] == run[1:].lower() for run in re.split(r"[\W\d_]+", text))

"""Gather the text that a pretrained base learns. docs/bases.md credits each source.

python -m scripts.base_text english|modern|korean DATA > text.txt

`modern` is for the English base's second run: another draw of the novels, and more modern prose.
DATA holds `novels` and `reviews`. The other sources come with Debian's packages, which `PACKAGES` lists.
"""

import gzip
import html
import json
import random
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

PACKAGES = """cataclysm-dda-data debian-handbook dict-foldoc dict-jargon endless-sky-data fortunes gnome-user-docs
perl-doc python3.11-doc wordnet-base"""
SHARE = Path("/usr/share")
NOVEL_SHARE = 0.36  # of their paragraphs, which leaves the modern text about a third of the whole
SKIPPED_FORTUNES = {"ascii-art", "ethnic", "knghtbrd", "linuxcookie", "men-women", "translate-me", "zippy"}
# Stems of slurs and obscenities. A paragraph with any of them is left out.
OFFENSIVE = re.compile(
    r"fuck|shit|nigg(?!ard)|bitch|whore|asshole|wank|\b(?:cunt|fag|dyke|slut|piss|dick\b|cock(?:s|sucker)?\b|twat|tits"
    r"|bastard|bugger|retard(?:s|ed)?\b|negr[oe]|darke?y|darkies|coons?\b|coolie|chinks?\b|chinam[ae]n|japs?\b|kikes?\b"
    r"|spics?\b|wops?\b|dago|gooks?\b|ka[f]+irs?\b|squaws?\b|redskin|half-(?:breed|caste)|mulatt|jewess|g[iy]ps[yi]|porn)"
    r"|[씨시쉬씌슈][ .~]*[발팔빨벌불바]|[ㅅㅆ][ .]*[ㅂ발]|[병븅빙등ㅂㅄ][ .]*[신ㅅ]|ㅄ|[좆좃좇졷씹썅]"
    r"|[존졸][나내라]|ㅈ[ㄴㄹ같]"
    r"|지랄|[새색쉐세섀][끼기키]|개[같새색쉐년놈소]|미친[년놈]|[년놈]들|니[미애]|느금|[애에][미비자]|엠창|창[녀년]|걸레|닥쳐|꺼져"
    r"|쪽[바발빠]|짱[깨개꼴]|깜둥|왜놈|빨갱|[좌수][빨좀꼴]"
    r"|홍어|김치[녀년]|된장[녀년]|일베|[보자]지[가를는]|섹스|꼴리|또라이|찐따|(?-i:OO)|\*\*",
    re.IGNORECASE,
)


def read(path: Path) -> str:
    data = path.read_bytes()
    return (gzip.decompress(data) if path.suffix in (".gz", ".dz") else data).decode(errors="replace")


def prose(paragraphs: Iterable[str]) -> Iterator[str]:
    """Those that read as sentences, each on one line."""
    for paragraph in paragraphs:
        text = " ".join(paragraph.split())
        letters = sum(character.isalpha() or character == " " for character in text)
        if (
            len(text) >= 12
            and letters > 0.88 * len(text)
            and text[-1] in ".?!\"')"
            and not re.search("[<>{}|_=]", text)
        ):
            yield text


def markup_paragraphs(paths: Iterable[Path], pattern: str) -> Iterator[str]:
    found = (each for path in sorted(paths) for each in re.findall(pattern, read(path), re.DOTALL))
    return prose(html.unescape(re.sub("<[^>]*>", "", each)) for each in found)


def modern_english(chance: random.Random) -> Iterator[str]:
    for path in sorted((SHARE / "games/endless-sky/data").rglob("*.txt")):
        yield from prose(re.findall("`(.*)`", read(path)))
    for path in sorted((SHARE / "games/fortunes").iterdir()):
        for entry in read(path).split("\n%\n") if not path.suffix and path.name not in SKIPPED_FORTUNES else ():
            lines = [" ".join(line.split()) for line in re.sub(r"\n\s*-- .*", "", entry, flags=re.DOTALL).split("\n")]
            is_verse = path.name == "songs-poems" or chance.random() < 0.15  # so that the base knows line breaks
            if list(prose([" ".join(lines)])):
                yield ("\n" if is_verse else " ").join(filter(None, lines))
    for path in sorted((SHARE / "wordnet").glob("data.*")):
        for gloss in re.findall(r"\| (.*)", read(path)):
            yield from (
                each[0].upper() + each[1:] + "." * each[-1].isalnum() for each in re.findall('"([^"]{20,})"', gloss)
            )
            if chance.random() < 0.25:
                yield gloss.partition('"')[0].strip("; ")
    for name, share in (("foldoc", 0.6), ("jargon", 1)):
        entries = re.sub(r"[{}]|<\w+(, \w+)*> ", "", read(SHARE / f"dictd/{name}.dict.dz")).split("\n\n")
        yield from (each for each in prose(entries) if chance.random() < share)
    for path in sorted(SHARE.glob("perl/*.*.*/pod/perl*.pod")):
        if re.search("faq|tut|intro", path.name):
            yield from prose(re.sub(r"=head\d |[A-Z]<([^<>]*)>", r"\1", read(path)).split("\n\n"))
    yield from markup_paragraphs(SHARE.glob("help/C/*/*.page"), "<p>(.*?)</p>")
    yield from markup_paragraphs(SHARE.glob("doc/debian-handbook/html/en-US/*.html"), 'class="para">(.*?)</div>')


def more_modern_english(chance: random.Random) -> Iterator[str]:
    yield from modern_english(chance)
    for path in sorted((SHARE / "games/cataclysm-dda").rglob("*.json")):
        yield from prose(json.loads(each) for each in re.findall(r'"(?:[^"\\\n]|\\.)*"', read(path)) if len(each) > 30)
    pages = (SHARE / "doc/python3.11/html").glob("[fhltw]*/*.html")  # FAQ, how-tos, library, tutorial and what's new
    yield from (each for each in markup_paragraphs(pages, "<p>(.*?)</p>") if chance.random() < 0.4)


def with_other_quotes(text: str) -> str:
    """Curly quotes for straight ones, or the reverse."""
    if re.search("[‘’“”]", text):
        return text.translate(str.maketrans("‘’“”", "''\"\""))
    opened = re.sub(r"(^|[\s(—])'", r"\1‘", re.sub(r'(^|[\s(—])"', r"\1“", text))
    return opened.translate(str.maketrans("'\"", "’”"))


def english(data: Path, chance: random.Random, modern: Callable[[random.Random], Iterator[str]]) -> Iterator[str]:
    for path in sorted((data / "novels/train").iterdir()):
        for paragraph in read(path).splitlines():
            if chance.random() < NOVEL_SHARE:
                yield with_other_quotes(paragraph) if chance.random() < 0.2 else paragraph
    for paragraph in modern(chance):
        paragraph = with_other_quotes(paragraph) if chance.random() < 0.15 else paragraph
        # Many corpora have a sentence on each line, and some of those are typed in lower case.
        for text in re.split(r"(?<=[a-z][.?!]) (?=[A-Z])", paragraph) if chance.random() < 0.5 else [paragraph]:
            yield text.lower().rstrip(".") if chance.random() < 0.04 else text


def korean(data: Path, chance: random.Random) -> Iterator[str]:
    for path in sorted((data / "reviews").iterdir()):
        for review in read(path).splitlines():
            yield with_other_quotes(review) if chance.random() < 0.2 else review


def main() -> None:
    name, data = sys.argv[1], Path(sys.argv[2])
    sources = {
        "english": english(data, random.Random(0), modern_english),
        "modern": english(data, random.Random(1), more_modern_english),
        "korean": korean(data, random.Random(0)),
    }
    texts = dict.fromkeys(sources[name])
    kept = (text for text in texts if text.strip() and not OFFENSIVE.search(text) and not re.search("[\b\ufffd]", text))
    sys.stdout.buffer.writelines(f"{text}\n\n".encode() for text in kept)


if __name__ == "__main__":
    main()

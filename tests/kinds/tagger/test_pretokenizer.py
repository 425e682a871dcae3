"""Raw text is cut as the training tokens were."""

import json
from dataclasses import asdict
from pathlib import Path

import pytest

from charlm.kinds.tagger.pretokenizer import Pretokenizer
from charlm.text.files import Reading
from charlm.text.tagged import read_tagged

TREEBANK = ["Mr. Lee does n't like well - made e-mail ...", "It 's a long - lost , far - off , 3.5 km U.S. road ."]
WHOLE_WORDS = ["Lee doesn't like well-made things ."]


@pytest.mark.parametrize(
    ("training", "text", "tokens"),
    [
        (["to be"], '"Hi," (she said)... 1,200.50!', '" Hi , " ( she said ) ... 1,200.50 !'),
        (["to be"], "see https://a.org/x?y=1, or me@b.co.uk.", "see https://a.org/x?y=1 , or me@b.co.uk ."),
        (["to be"], "नमस्ते, 👩‍👩‍👧cafe\u0301\ufeff\u00a0안녕.", "नमस्ते , 👩‍👩‍👧 cafe\u0301 안녕 ."),
        (TREEBANK, "MR. Ito can’t see Ada's half-eaten e-mail.", "MR. Ito ca n’t see Ada 's half - eaten e-mail ."),
        (TREEBANK, "(U.S.) O'Neil", "( U.S. ) O'Neil"),
        (WHOLE_WORDS, "Ito can't see half-eaten food.", "Ito can't see half-eaten food ."),
        (["@ada likes #tea , $ 5 or 5% ."], "(@omar_1) #new: $7, 20%, a@b", "( @omar_1 ) #new : $ 7 , 20% , a @ b"),
        (["@ ada likes # tea , $5 or 5 % ."], "@omar #new $7 20%", "@ omar # new $7 20 %"),
        (["l' eau et l' air"], "L'homme", "L' homme"),
        (["Wait . . . what ! !"], "So...", "So . . ."),
        (["Hello, you.", "Yes, me!"], "Well, (no).", "Well, (no)."),
        (["no . no . no ."] * 2 + ["no. 5"], "Say no.", "Say no ."),
        (["我 在 北 京", "A B 1 2"], "他去NBA 12", "他 去 N B A 1 2"),
        (["나 는 간 다 NBA 12"] * 20, "서울에 NBA 34", "서 울 에 NBA 34"),
        (["我们 在 北京 大学 。"], "我们去北京了。", "我们 去 北京 了 。"),
    ],
)
def test_cuts_follow_the_training_tokens(training, text, tokens):
    pretokenizer = Pretokenizer.from_json(asdict(Pretokenizer.learn([sentence.split() for sentence in training * 2])))
    assert pretokenizer.tokenize(text)[0] == tokens.split()


def test_multiword_tokens_are_split_as_the_range_rows_were():
    sentences = ["mora na=em+a casa", "vive na=em+a rua nos=em+os anos", "nos viu nos=em+os dias", "nos deu", "nos vê"]
    sentences += [f"{verb}-se={verb}+se" for verb in ("sabe", "vende", "trata")] + ["cannot=can+not"] * 2
    rows = []
    for sentence in sentences:
        number = 1
        for spelling, _, stored in (field.partition("=") for field in sentence.split()):
            rows += [f"{number}-{number + 1}\t{spelling}" + "\t_" * 8] if stored else []
            for word in (stored or spelling).split("+"):
                rows.append(f"{number}\t{word}\t_\tX" + "\t_" * 6)
                number += 1
        rows.append("")
    Path("data").write_text("\n".join(rows), "utf-8")
    learnt = Pretokenizer.learn([tokens for tokens, _ in read_tagged("data", Reading())])
    tokens, bounds = Pretokenizer.from_json(json.loads(json.dumps(asdict(learnt)))).tokenize("Na Cannot nos diz-se.")
    assert tokens == ["Em", "a", "Can", "not", "nos", "diz", "se", "."]
    assert bounds[:4] == [(0, 2), (0, 2), (3, 6), (6, 9)]


def test_spaces_are_tokens_where_they_were_in_training():
    assert Pretokenizer.learn([list("나는 서울에 간다")]).tokenize(" 너  가 ") == (
        ["너", " ", "가"],
        [(1, 2), (2, 4), (4, 5)],
    )


@pytest.mark.parametrize("mode", ["words", "characters", "fields"])
def test_nothing_but_space_is_lost(mode):
    text = " a\t\u0301b \u0301 --x'y\u200d' \x1b[0m\u0600 z\n中.5\u3000"
    assert "".join(text[start:end] for start, end in Pretokenizer(mode).tokenize(text)[1]) == "".join(text.split())

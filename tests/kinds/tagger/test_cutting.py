"""Raw text is cut as the training tokens were."""

from dataclasses import asdict

import pytest

from charlm.kinds.tagger.cutting import Cutter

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
    cutter = Cutter.from_json(asdict(Cutter.learn([sentence.split() for sentence in training])))
    assert [text[start:end] for start, end in cutter.cut(text)] == tokens.split()


@pytest.mark.parametrize("mode", ["words", "characters", "fields"])
def test_nothing_but_space_is_lost(mode):
    text = " a\t\u0301b \u0301 --x'y\u200d' \x1b[0m\u0600 z\n中.5\u3000"
    assert "".join(text[start:end] for start, end in Cutter(mode).cut(text)) == "".join(text.split())

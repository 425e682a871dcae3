"""Joining hard-wrapped lines gives back the text that was wrapped."""

import textwrap

import pytest

from charlm.text.cleaning import unwrap

PARAGRAPHS = [
    "    It was a well-known, long-forgotten road--and a dull one - that ran from mill to mill.",
    "오늘은 날씨가 정말 좋아서 친구와 함께 漢江 에서 산책을 했어요.",
    "他在2020年去了北京，在那里住了三年。それから東京へ行きました。",
    "วันนี้อากาศดีมากเราจึงไปเดินเล่นที่สวน",
]


@pytest.mark.parametrize("width", [12, 13, 17, 20, 33])
def test_wrapped_paragraphs_come_back(width):
    wrapped = "\n\n".join(textwrap.fill(paragraph, width, subsequent_indent="  ") for paragraph in PARAGRAPHS[:2])
    wrapped += "".join("\n\n" + textwrap.fill(paragraph, width) for paragraph in PARAGRAPHS[2:])
    assert unwrap(wrapped) == "\n\n".join(PARAGRAPHS)


@pytest.mark.parametrize(
    ("prompt", "read"), [("one\ntwo ", "one two "), ("one\n", "one "), ("one\n\n", "one\n\n"), ("北京\n", "北京")]
)
def test_the_end_of_a_prompt_keeps_its_meaning(prompt, read):
    assert unwrap(prompt) == read

"""Parses a model, or one expression of the command line."""

import re
from functools import cache
from importlib.resources import files
from typing import Any

from lark import Lark, Token, Tree, UnexpectedInput, UnexpectedToken

from mdpkit import limits
from mdpkit.errors import ModelError, Place, Source
from mdpkit.syntax.transformer import ToSyntax
from mdpkit.syntax.tree import Declaration, Syntax

# One character for one, so that places still point into the text as typed.
_PLAIN_FORMS = str.maketrans("−–×·⋅∗÷’‘′∼【】、\u200b\ufeff", "--****/'''~[],  ") | {
    full_width: full_width - 0xFEE0 for full_width in range(0xFF01, 0xFF5F)
}
_NEXT_WORD = re.compile(r"\w+|&&|\|\||\S")


@cache
def _parser() -> Lark:
    grammar = files("mdpkit.grammar").joinpath("mdp.lark").read_text("utf-8")
    return Lark(grammar, parser="lalr", start=["start", "lone_expression", "lone_set"], propagate_positions=True)


def parse_model(source: Source) -> tuple[Declaration, ...]:
    return _parse(source, "start")


def parse_expression(source: Source) -> Syntax:
    return _parse(source, "lone_expression")


def _parse(source: Source, start: str) -> Any:
    try:
        parsed = _parser().parse(source.text.translate(_PLAIN_FORMS), start=start)
    except UnexpectedInput as problem:
        raise _syntax_error(source, problem) from None
    _refuse_deep_nesting(source, parsed)
    return ToSyntax(source).transform(parsed)


def _refuse_deep_nesting(source: Source, parsed: Tree[Token]) -> None:
    level = [parsed]
    for _ in range(limits.NESTING):
        level = [child for node in level for child in node.children if isinstance(child, Tree)]
        if not level:
            return
    start = level[0].meta.start_pos
    raise ModelError(f"this formula nests more than {limits.NESTING:,} deep", Place(source, start, start + 1))


def _syntax_error(source: Source, problem: UnexpectedInput) -> ModelError:
    if isinstance(problem, UnexpectedToken) and problem.token.type == "$END":
        end = problem.token.end_pos or 0
        return ModelError("the text ends in the middle of a declaration", Place(source, end, end + 1))
    word = _NEXT_WORD.search(source.text, problem.pos_in_stream or 0)
    assert word
    return ModelError(f"`{word[0]}` is not expected here", Place(source, *word.span()))

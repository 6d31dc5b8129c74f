"""Chains of aliases and of calls, and stray bytes, in a program's text."""

import numpy as np
import pytest

from tests.e2e.programs.test_long_programs import ROW, compile_under_caps, main
from tests.e2e.support.tools import ToolError, assert_close

NEGATE = main(["%x"], ["%y = stablehlo.negate %x : $ HERE"], ["%y"])
REFUSED = main(["%x"], ["%y = stablehlo.custom_call @f(%x) : ($) -> $ HERE"], ["%y"])


def chain(sigil, first, link, count):
    """Aliases from a0 to a<count>. In `link`, `@` is the one before, and `%` is a number."""
    links = (link.replace("@", f"{sigil}a{i}").replace("%", str(i + 1)) for i in range(count))
    return "".join(f"{sigil}a{i} = {text}\n" for i, text in enumerate([first, *links]))


LOCATIONS = {
    "callees": 'loc(callsite(@ at "caller.py":%:1))',
    "callers": 'loc(callsite("/site-packages/flax.py":%:1 at @))',
    "both": "loc(callsite(@ at @))",
    "names": 'loc("name%"(@))',
    "fused": 'loc(fused[@, "other.py":%:1])',
    "fused_with_metadata": 'loc(fused<"pass%">[@, unknown])',
    "renamed": "loc(@)",
}


@pytest.mark.parametrize("kind", LOCATIONS)
def test_long_chain_of_locations_still_names_the_users_line(weir, kind):
    aliases = chain("#", 'loc("model.py":7:3 to :9)', LOCATIONS[kind], 100_000)
    module = compile_under_caps(weir, NEGATE.replace("HERE", "loc(#a100000)") + aliases)
    assert_close(module.run(ROW), [-ROW])
    with pytest.raises(ToolError, match=r"^model\.py:7:3: error: custom call 'f'"):
        weir.compile(aliases + REFUSED.replace("HERE", "loc(#a100000)"))


@pytest.mark.parametrize(
    ("sigil", "first", "link", "message"),
    [
        ("#", "1", "[@]", ":202:14: error: brackets are nested more than 200 deep"),
        ("#", "1", "{a = @, b = @}", "#a16 stands for more than 100000 uses"),
        ("#", "loc(unknown)", "loc(fused<@>[unknown])", "nested more than 200 deep"),
        ("!", "tensor<f32>", "tuple<@>", "nested more than 200 deep"),
        ("!", "tensor<f32>", "tuple<@, @>", "!a16 stands for more than 100000 uses"),
    ],
)
def test_other_long_chains_of_aliases_are_refused(weir, sigil, first, link, message):
    with pytest.raises(ToolError, match=message):
        weir.compile(chain(sigil, first, link, 100_000) + NEGATE.replace("HERE", ""))


def functions(count, body):
    """@f0 negates. In the `body` of each later one, `@` is the one before."""
    bodies = ["%y = stablehlo.negate %x : $", *(body.replace("@", f"@f{i}") for i in range(count))]
    return "".join(
        main(["%x"], [text], ["%y"]).replace("@main", f"private @f{i}")
        for i, text in enumerate(bodies)
    )


def test_chain_of_calls_that_is_entered_at_many_depths(weir):
    lines = [f"%x{i + 1} = call @f{400 * i}(%x{i}) : ($) -> $" for i in range(51)]
    text = functions(20_000, "%y = call @(%x) : ($) -> $") + main(["%x0"], lines, ["%x51"])
    assert_close(compile_under_caps(weir, text).run(ROW), [-ROW])


def test_branches_nested_through_calls_are_refused_past_a_limit(weir):
    body = "%y = func.call @(%x) : ($) -> $"
    for level in range(20):
        inner = body.replace("%y", f"%y{level}")
        body = f'%y = "stablehlo.case"(%i) ({{ {inner}\nstablehlo.return %y{level} : $ }})'
        body += " : (tensor<i32>) -> $"
    text = functions(400, "%i = stablehlo.constant dense<0> : tensor<i32>\n" + body)
    with pytest.raises(ToolError, match=r"nested 620 deep .* at most 600"):
        weir.compile(text + main(["%x"], ["%y = call @f400(%x) : ($) -> $"], ["%y"]))
    module = weir.compile(text + main(["%x"], ["%y = call @f30(%x) : ($) -> $"], ["%y"]))
    assert_close(module.run(np.negative(ROW)), [ROW])


@pytest.mark.parametrize("padding", [0, 5000])
@pytest.mark.parametrize(
    ("text", "column", "code"),
    [
        ("\x01", 42, "01"),
        ("// \x1b[0m", 45, "1B"),
        ('loc("a\x7f")', 48, "7F"),
        ("\0" * 99, 42, "00"),
    ],
    ids=["between_tokens", "in_a_comment", "in_a_string", "zeros"],
)
def test_control_byte_is_named_with_its_place(weir, padding, text, column, code):
    place = rf"model\.mlir:{padding + 2}:{column}"
    with pytest.raises(ToolError, match=f"{place}: error: found the control byte 0x{code}"):
        weir.compile("\n" * padding + NEGATE.replace("HERE", text))

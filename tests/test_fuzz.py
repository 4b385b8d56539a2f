"""Generated input for the API and for the parsers that are our own. `make soak` generates far more."""

import re

import pytest
import schemathesis
from hypothesis import given, settings
from hypothesis import strategies as st
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from app.feeds import mentions
from app.feeds.hl7 import answer
from app.intake.quantities import quantity, reference_range
from app.methods.milprit.expression import Expression
from tests.helpers import ADMIN_KEY, catch_up, message, obx, oru, segment, stamp
from tests.test_hl7 import adt, merge, rde

CHECKS = [
    schemathesis.checks.not_a_server_error,
    status_code_conformance,
    content_type_conformance,
    response_schema_conformance,
]


def test_no_request_gets_a_500_or_a_reply_that_breaks_the_schema(served, soak):
    served.post("/v1/hl7", content=oru(obx(7)))
    catch_up(served.app.state.site)
    schema = schemathesis.openapi.from_dict(served.get("/openapi.json").json())
    for operation in (result.ok() for result in schema.get_all_operations()):
        if operation.path == "/v1/keys/{name}":
            continue  # it could revoke the key in use

        @settings(max_examples=150 if soak else 4, phases=["generate"])
        @given(st.one_of(*(operation.as_strategy(mode) for mode in schemathesis.GenerationMode)))
        def ask(case):
            asked = case.as_transport_kwargs(base_url="http://testserver")
            asked["headers"] = {**asked["headers"], "Authorization": f"Bearer {ADMIN_KEY}"}
            if isinstance(asked.get("data"), str | bytes):
                asked["content"] = asked.pop("data")
            asked.pop("cookies", None)
            reply = served.request(**asked)
            case.validate_response(_as_response(reply), checks=CHECKS)

        ask()


def _as_response(reply):
    headers = {name: [value] for name, value in reply.headers.items()}
    return schemathesis.Response(reply.status_code, headers, reply.content, reply.request, 0, False)


SEEDS = [
    oru(obx("<1.2", f7="3.5-5.3", f8="L", f14=stamp(1)), "NTE|1||a \\T\\ b", obx("^1^:^2", f2="SN"), "SPM|1|||UR"),
    oru(obx("POS^Positive", "C", f2="CWE"), obx("", "D"), obx("line", "C", f2="TX"), "ADD|more"),
    *(adt(event, 5, left=9, more=["DG1|1||N17||20240301"]) for event in ("A01", "A03", "A06", "A08", "A11")),
    *(rde(control, 2, end=9) for control in ("NW", "XO", "HD", "RL", "DC")),
    message("RDE^O11", "ORC|NW|7", f"RXE|^^D3^{stamp(1)}|x", "TQ1||||||3^d"),
    message("RAS^O17", "ORC|RE|1", segment("RXA", f3=stamp(2), f4=stamp(3), f5="heparin", f6=1), "RXR|IV"),
    merge("q", "p"),
]
_ODD = [b"", b'""', b"0", b"-1", b"1e999", b"nan", b"\0", b"\xff", b"\xe2\x80\xa8", "²".encode(), b"x" * 300, b"9" * 30]
_ODD += [
    b"18000101+2359",
    b"99981231235959-2359",
    b"2024",
    b"20240230",
    b"\\X00\\",
    b"\\XFF\\",
    b"\\",
    b"^^^",
    b"~",
    b"&",
]
_ODD += [b"\r", b"|", b"\rPID|||q\r", b"\rOBR\r", b"\rADD|", b"X", b"C", b"D", b"9999^mo"]


@st.composite
def damaged_messages(draw):
    parts = re.split(rb"([|^\r])", draw(st.sampled_from(SEEDS)))
    for _ in range(draw(st.integers(0, 4))):
        parts[draw(st.integers(0, len(parts) - 1))] = draw(st.sampled_from(_ODD) | st.binary(max_size=4))
    return b"".join(parts)


def test_any_hl7_gets_an_answer_and_no_unexpected_error(site, soak, caplog):
    @settings(max_examples=20_000 if soak else 300)
    @given(damaged_messages())
    def send(raw):
        replies = answer(site, raw, insisting=True)
        assert replies and all(reply.startswith(b"MSH") and b"\rMSA" in reply for reply in replies)
        assert not caplog.records and not any(b"Application internal error" in reply for reply in replies)

    send()
    catch_up(site)
    for kept in site.store.messages.in_order():
        mentions.in_message(site, kept)
    assert not caplog.records


@pytest.mark.parametrize("field", [2, 3, 8, 9])
def test_an_escaped_nul_in_the_header_is_answered_and_kept(site, field, caplog):
    fields = oru(obx(4)).split(b"|")
    fields[field] += b"\\X00\\"
    assert b"MSA|A" in answer(site, b"|".join(fields))[0] and not caplog.records
    assert len(site.store.messages.newest(2, None)) == 1


def _text_of(*pieces):
    return st.lists(st.sampled_from(pieces) | st.text(max_size=2), max_size=14).map("".join)


def test_a_range_or_a_value_is_finite_and_in_order_or_is_not_read(soak):
    @settings(max_examples=100_000 if soak else 500)
    @given(_text_of(*"0159.,-+<>=e_ ()≤²٣", "to", "10^9/L", "e9", "inf", "nan"), st.booleans())
    def read(text, decimal_comma):
        limits = [limit for limit in reference_range(text, decimal_comma) if limit is not None]
        assert limits == sorted(limits)
        assert all(abs(number) < 1e30 for number in (*limits, *(quantity(text, decimal_comma) or ())))

    read()


def test_an_expression_is_read_or_refused_with_its_column(soak):
    @settings(max_examples=100_000 if soak else 500)
    @given(_text_of(*"()|*+?,#xy\"' ", "medication(x,*,#)", 'lab(x,"urea",y,#)', "drug("))
    def read(text):
        try:
            assert Expression.parse(text).shortest >= 1
        except ValueError as error:
            assert re.match(r"column \d+: ", str(error))

    read()

import random

import pytest

from npuhal.bmc.ipmitool import IpmitoolTransport
from npuhal.bmc.queries import Alarm, read_alarms, read_serial_number
from npuhal.errors import HalError, Hung, NoDriver, Unsupported
from tests.support.bmc import ScriptedBmc, page

A, B, C = (0x2C000031, 0, 1), (0x01000017, 1, 5), (0x08000001, 8, 2)


def alarms(*entries):
    return {Alarm(code=code, device_type=kind, device_id=device) for code, kind, device in entries}


class Replies:
    def __init__(self, *replies):
        self.replies, self.requests = list(replies), []

    def request(self, netfn, command, data):
        self.requests.append(bytes([netfn, command, *data]).hex(" "))
        return self.replies.pop(0)


def test_the_bytes_of_a_page():
    bmc = Replies(bytes.fromhex("db0700 0100 01 00  3100002c 11223344 03 56 07 aabbccdd"))
    assert read_alarms(bmc) == alarms((0x2C000031, 0x56, 7))
    assert bmc.requests == ["30 94 db 07 00 40 00 00 00 0e ff"]


def test_paging_goes_past_255():
    many = [(code, 1, 1) for code in range(300)]
    bmc = Replies(*(page(300, *many[first : first + 16]) for first in range(0, 300, 16)))
    assert read_alarms(bmc) == alarms(*many)
    assert bmc.requests[-1] == "30 94 db 07 00 40 00 20 01 0e ff"


BROKEN = {
    "empty": [b""],
    "short head": [page(0)[:-1]],
    "cut alarm": [page(1, A)[:-1]],
    "no body": [page(1, count=1)],
    "no progress": [page(2, A), page(2)],
    "fewer than counted": [page(2, A, count=2)],
    "more than the total": [page(0, A)],
    "uncounted alarm": [page(0, A, count=0)],
    "total changes": [page(3, A), page(2, C)],
    "absurd total": [page(0xFFFF, A)],
}


@pytest.mark.parametrize("replies", BROKEN.values(), ids=list(BROKEN))
def test_a_broken_list_is_an_error_and_never_a_shorter_list(replies):
    with pytest.raises(HalError):
        read_alarms(Replies(*replies))


def test_a_page_cut_anywhere_is_an_error():
    chance = random.Random(5)
    for _ in range(300):
        replies = [page(3, A, B), page(3, C)]
        cut = chance.randrange(2)
        replies[cut] = replies[cut][: chance.randrange(len(replies[cut]))]
        with pytest.raises(HalError):
            read_alarms(Replies(*replies))


def test_an_alarm_that_slips_between_pages_is_not_cleared():
    # A ends and C begins after the first page, so B moves to the place that was already read.
    bmc = Replies(page(2, A), page(2, C), page(2, B), page(2, C))
    assert alarms(B, C) <= read_alarms(bmc, known=alarms(A, B))


def test_the_manufacturer_stands_in_for_a_blank_serial_number():
    bmc = Replies(b"\x80\xff\xff ", b"\x80Hua\x1bwei \x00junk")
    assert read_serial_number(bmc) == "Huawei"
    assert bmc.requests == ["30 90 05 00 03 04 00 ff", "30 90 05 00 03 00 00 ff"]


def test_through_ipmitool(tmp_path):
    bmc = ScriptedBmc(tmp_path / "a b;$x", serial="SN1")
    transport = IpmitoolTransport(bmc.ipmitool)
    bmc.set_alarms(A, B)
    assert read_alarms(transport) == alarms(A, B)
    assert read_serial_number(transport) == "SN1"
    bmc.set_page(1, completion_code=0xC3)
    with pytest.raises(HalError, match="0xc3"):
        read_alarms(transport)
    with pytest.raises(Unsupported):
        transport.request(0x30, 0x01, b"")


@pytest.mark.parametrize(
    ("script", "kind", "words"),
    [
        ("echo Could not open device at /dev/ipmi0 >&2; exit 1", NoDriver, "Could not open"),
        ("echo Unable to establish a session >&2; exit 1", HalError, "status 1"),
        ("echo db 07 zz", HalError, "not bytes"),
        ("exec yes 00", HalError, "more than"),
        ("exec sleep 600", Hung, "did not end"),
    ],
)
def test_a_failing_ipmitool_is_named_without_its_password(script, kind, words):
    transport = IpmitoolTransport(["sh", "-c", script, "-P", "secret"], timeout_s=0.2 if kind is Hung else 30)
    with pytest.raises(kind, match=words) as error:
        read_alarms(transport)
    assert "secret" not in str(error.value)

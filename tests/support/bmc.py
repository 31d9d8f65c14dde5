"""A Huawei BMC whose replies are files, so that a shell script or a module of `ipmi_sim` can serve them.

A file is named after the request's command and data, in hexadecimal. It holds the completion code and the
reply. A request with no file is an invalid command.
"""

import os
import struct
from pathlib import Path

MEMORY, CPU, FAN = 0x01, 0x00, 0x04

_IPMITOOL = """#!/bin/sh
shift 2
name=; for byte; do name=$name${byte#0x}; done
cd "${0%/*}" && echo "$name" >> requests
code=c1; [ -e "replies/$name" ] && read -r code reply < "replies/$name"
if [ "$code" = 00 ]; then echo " $reply"; exit; fi
echo "Unable to send RAW command (channel=0x0 netfn=0x30 lun=0x0 cmd=$1 rsp=0x$code): refused" >&2
exit 1
"""


def page(total, *alarms, count=None):
    """A reply less its completion code. An alarm is (code, device type, device id)."""
    head = b"\xdb\x07\x00" + struct.pack("<HBB", total, len(alarms) if count is None else count, 0)
    return head + b"".join(
        struct.pack("<IIBBBI", code, 7, 2, kind, device, 0) for code, kind, device in alarms
    )


class ScriptedBmc:
    def __init__(self, directory: Path, serial="2102313NNL10M3000123"):
        self.directory = directory
        (directory / "replies").mkdir(parents=True)
        (directory / "requests").touch()
        (directory / "ipmitool").write_text(_IPMITOOL)
        (directory / "ipmitool").chmod(0o755)
        self.ipmitool = [str(directory / "ipmitool")]
        self._reply("900500030400ff", b"\x00\x80" + serial.encode())
        self.set_alarms()

    def set_alarms(self, *alarms):
        """One to a page. The first page changes last, so no reader sees a list that never was."""
        for index in reversed(range(max(1, len(alarms)))):
            self.set_page(index, page(len(alarms), *alarms[index : index + 1]))

    def set_page(self, index, reply=b"", completion_code=0):
        self._reply(f"94db07004000{index:02x}000eff", bytes([completion_code]) + reply)

    def polls(self):
        return (self.directory / "requests").read_text().count("94db0700400000")

    def _reply(self, name, reply):
        draft = self.directory / "draft"
        draft.write_text(reply.hex(" ") + "\n")
        os.replace(draft, self.directory / "replies" / name)

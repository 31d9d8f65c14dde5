"""What happens to a tool's output on its way to a parser."""

import re

NOISE = (
    "DrvMngGetConsoleLogLevel failed. (ret=4)",
    "[INFO limiter::manager] registered (PID: 10)",
    "2026-03-01 10:00:00 | INFO | worker | 4 | started |",
    "root@node-1:~# npu-smi info | tee out | cat",
)


def _each_line(change):
    return lambda text: "\n".join(change(line) for line in text.split("\n"))


# These lose nothing.
DISGUISES = {
    "CRLF and BOM": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "indented": _each_line(lambda line: f"\t  {line}  "),
    "quoted": lambda text: "```\n$ npu-smi info\n" + _each_line(lambda line: f"> {line}")(text) + "\n```",
    "log prefix": _each_line(lambda line: f"2026-03-01T10:00:00Z [pod/x] {line}"),
    "coloured": _each_line(lambda line: f"\x1b[1;32m{line}\x1b[0m"),
    "squeezed": lambda text: re.sub(" +", " ", text),
    "no-break spaces": lambda text: text.replace(" ", "\xa0"),
    "noise": _each_line(lambda line: f"{NOISE[len(line) % len(NOISE)]}\n\n{line}"),
}


def mangle(text, chance):
    """Loses, repeats, cuts, joins, moves and garbles lines."""
    lines = text.split("\n")
    for _ in range(chance.randint(1, 4)):
        at = chance.randrange(len(lines))
        line, cut = lines[at], chance.randint(0, len(lines[at]))
        match chance.randrange(9):
            case 0:
                lines[at] = ""
            case 1:
                lines.insert(at, line)
            case 2:
                lines[at:] = [line[:cut]]
            case 3:
                lines[at] = line[cut:]
            case 4:
                lines[at : at + 1] = [line[:cut], line[cut:]]
            case 5:
                lines[at : at + 2] = ["".join(lines[at : at + 2])]
            case 6:
                lines.insert(chance.randrange(len(lines)), lines.pop(at))
            case 7:
                lines[at] = line[:cut] + chance.choice(NOISE) + line[cut:]
            case 8:
                lines[at] = line[:cut] + chance.choice("|/:#\0\ufffd²") + line[cut + 1 :]
    return "\n".join(lines)

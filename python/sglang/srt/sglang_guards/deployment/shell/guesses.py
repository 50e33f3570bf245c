"""Names a value that only a program could give, and guesses the values on which a script would turn."""

import re
from collections.abc import Collection, Iterator

from .run import ProgramCall, Step

# Enough to show in arithmetic, where a marker counts as 1.
NUMBERS = ("0", "8", "32")
_MOST_GUESSES = 12
_SUBSTITUTION = re.compile(r"[$<]\(((?:[^()]|\([^()]*\))*)\)|`([^`]*)`")
_OPERAND = re.compile(r"""(?:[=!]=|=~|\s=\s|-eq|-ne|-[gl][te]|[<>]=?)\s*((?:"[^"]*"|'[^']*'|[^\s\]&;])+)""")
_FILE_TEST = re.compile(r"((?:[\[!&|(]|\btest|-[ao]) +)-[bcdefLprsSwx](?= )")
_CASE_PATTERN = re.compile(r"(?:^|\bin|;;)\s*\(?([^\s()#]+(?:\s*\|\s*[^\s()]+)*)\)", re.MULTILINE)


def name_of(call: ProgramCall) -> str:
    """The whole pipeline, with only its programs and their switches: any other word may be a key."""
    program = call.step.text.split()[0]
    around = (found[1] or found[2] or "" for found in _SUBSTITUTION.finditer(call.outer))
    holding = [text for text in around if program in text and call.words[0] in text]
    exact = [text for text in holding if call.step.text in text.strip().split(" | ")]
    stages = [*exact, *holding, " ".join(call.words)][0].split(" | ")
    return f"$({' | '.join(_briefly(stage.split()) for stage in stages if stage.strip())})"


def _briefly(words: list[str]) -> str:
    switches = [word for word in words[1:] if re.fullmatch(r"-[A-Za-z]{1,2}|--[a-z-]+", word)]
    program = words[0].partition("=")[0].rpartition("/")[2]
    return " ".join([program, *switches, *["..."] * (len(switches) < len(words) - 1)])


def deciding(test: Step, values: list[str], script: str) -> list[str]:
    """What an unknown value would have to be for this condition to come out another way."""
    if test.text.startswith("case"):
        below = "\n".join(script.split("\n")[test.line - 1 :]).partition("esac")[0]
        patterns = [each for found in _CASE_PATTERN.findall(below) for each in found.split("|")]
    else:
        patterns = [each for found in _OPERAND.findall(test.text) for each in found.split("|")]
    plain = [re.sub(r"""^\s*[(^]*|[)$]*\s*$|["'\\]|\.?\*""", "", each) for each in patterns]
    known = [each for each in (*plain, *values) if each and "$" not in each and "sgunknown" not in each]
    return list(dict.fromkeys(["", *(near for each in known for near in _around(each))]))[:_MOST_GUESSES]


def _around(value: str) -> Iterator[str]:
    yield value
    if re.fullmatch(r"[0-9]{1,9}", value):
        yield from (str(int(value) + 1), str(int(value) - 1))


def finding_files(script: str, numbers: Collection[int]) -> str:
    """On these lines, a test for a file only asks whether it has a name."""
    lines = enumerate(script.split("\n"), 1)
    return "\n".join(_FILE_TEST.sub(r"\1-n", line) if number in numbers else line for number, line in lines)

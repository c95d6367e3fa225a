"""ONNX Runtime's errors, without what only its own developers can use."""

import re

_SOURCE_LINE = r"\S+\.(?:cc|cpp|cu|cuh|h|hpp):\d+ "
_SIGNATURE = (
    r"(?:[^(\n]*?(?:\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\))(?: const)?"
    r"(?:(?:::)?(?:<lambda\([^()]*\)>|\([^()]*\)))*(?: const)?"
    r"(?: \[with (?:[^\[\]]|\[[^\[\]]*\])*\])? "
    r"|[\w:~]+ )"
)
# A bare function name is followed by the message, which may have brackets of its own.
_BARE_NAME = r"(?!void |bool |int |auto |const |virtual |static |T )\w+ (?!\S*::)"

_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"\[ONNXRuntimeError\] : \d+ : \w+ : ", ""),
        (rf"{_SOURCE_LINE}(?:{_BARE_NAME}|{_SIGNATURE})", ""),
        (r"Exception during (?:initialization|loading): |Fatal error: ", ""),
        (r"Load model from .*? failed:", ""),
        (
            r"Non-zero status code returned while running (\S+) node\. Name:'(.*?)' "
            r"Status Message: (?:(?:(?!Status Message).)*? was false\. (?=\S))?",
            r"\1 node '\2': ",
        ),
        (r"^(?:(?! node ').)*? was false\. (?=\S)", ""),
        (
            r"ONNX Runtime only \*guarantees\*.*?(Opset \d+) is under.*?compatibility\.",
            r"\1 is too new.",
        ),
        (r"(?<= node) (?:with name )?''", ""),
        (r"\s+", " "),
    ]
]


def readable(message: str) -> str:
    """The cause alone, on one line: no status code, C++ file, signature or failed assertion."""
    for pattern, replacement in _REWRITES:
        message = pattern.sub(replacement, message)
    return message.strip()

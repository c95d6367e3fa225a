"""ONNX Runtime's errors, without what only its own developers can use."""

import re

_SOURCE_LINE = r"\S+\.(?:cc|cpp|cu|cuh|h|hpp):\d+ "
_ARGUMENTS = r"\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)"
# GCC and clang give the whole signature. No space comes before its brackets, unlike in prose.
_SIGNATURE = (
    rf"[^(\n]*?[^ (]{_ARGUMENTS}(?: const)?(?:::<lambda{_ARGUMENTS}>(?: const| mutable)?)*"
    r"(?: \[with (?:[^\[\]]|\[[^\[\]]*\])*\])? "
)
# Other compilers and macros give the name alone, and then no qualified name follows it.
_BARE_NAME = r"(?!(?:const|static|virtual|constexpr|typename|unsigned) )[\w:~]+ (?!\S*::)"

_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"\[ONNXRuntimeError\] : \d+ : \w+ : ", ""),
        (r"Load model from .*? failed:", ""),
        (rf"{_SOURCE_LINE}(?:{_BARE_NAME}|{_SIGNATURE})", ""),
        (r"Exception during (?:initialization|loading): |Fatal error: ", ""),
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

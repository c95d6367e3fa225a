"""Passes that trade some accuracy for size and speed."""

from zoo.plugin import PassSpec

SPECS: tuple[PassSpec, ...] = (
    PassSpec(
        name="float16",
        target=f"{__name__}.float16:Float16",
        description="compute in float16, except where it would overflow",
        kind="precision",
        floor=0.999,
        answer_floor=0.97,
    ),
    PassSpec(
        name="int8",
        target=f"{__name__}.int8:Int8",
        description="store weights in 8 bits, and multiply matrices in integers",
        kind="precision",
        revision=2,
        floor=0.97,
        answer_floor=0.95,
        alternatives=("spare=0.25", "spare=0.5", "scale=tensor"),
        fallbacks=("spare=0.1", "spare=0.25", "spare=0.5", "share=0.25"),
    ),
    PassSpec(
        name="int4",
        target=f"{__name__}.int4:Int4",
        description="store weights in blocks of 4 bits, and of 8 where that matters most",
        kind="precision",
        revision=2,
        floor=0.95,
        answer_floor=0.9,
        fallbacks=("share=0.4", "share=0.2", "share=0"),
    ),
)

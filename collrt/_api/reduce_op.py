"""The names of the reductions."""

import enum


class ReduceOp(str, enum.Enum):
    """A reduction. Wherever one is taken, its name in any letter case will do as well."""

    __module__ = "collrt"

    SUM = "sum"
    AVG = "avg"
    PRODUCT = "prod"
    PROD = "prod"
    MIN = "min"
    MAX = "max"
    BAND = "band"
    BOR = "bor"
    BXOR = "bxor"

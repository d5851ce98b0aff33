"""XLA's MPI collectives refuse to reduce or gather float16, to which it also widens the 8-bit floats.

This compiler pass sends them as float32, as XLA itself does with bfloat16.
"""

import re

from jax.extend.xla import register_hlo_module_transformation
from jaxlib._hlo import HloModule, HloPrintOptions, hlo_module_from_text

_HALF = re.compile(r"\bf16\[")
_ARRAY = re.compile(r"\w+\[[\d,]*\](?:\{.*?\})?")
_TYPED = "all-reduce|reduce-scatter|all-gather"
_REFUSED = re.compile(rf"(?m)^  (ROOT )?(%\S+) = (.*\bf16\[.*?) ({_TYPED})\((.*?)\)(.*)")


def _wide(text: str) -> str:
    return _HALF.sub("f32[", text)


def _widen(serialized: bytes) -> bytes | None:
    if not any(name.encode() in serialized for name in _TYPED.split("|")):
        return None
    module, options = HloModule.from_serialized_hlo_module_proto(serialized), HloPrintOptions()
    if not _REFUSED.search(module.to_string(options)):
        return None
    options.print_large_constants = True
    text = module.to_string(options)
    shapes, operators = dict(re.findall(r"(%\S+) = (\S+)", text)), set()

    def rewrite(found: re.Match[str]) -> str:
        root, name, result, collective, operands, attributes = found.groups("")
        inputs = {f"{name}.in{index}": each for index, each in enumerate(re.findall(r"%[^\s,]+", operands))}
        lines = [f"{new} = {_wide(shapes[old])} convert({old})" for new, old in inputs.items()]
        operators.update(re.findall(r"to_apply=([^\s,]+)", attributes))
        attributes = re.sub(r"to_apply=[^\s,]+", r"\g<0>.wide", attributes)
        lines.append(f"{name}.wide = {_wide(result)} {collective}({', '.join(inputs)}){attributes}")
        if not result.startswith("("):
            return "\n".join([*lines, f"{root}{name} = {result} convert({name}.wide)"])
        outputs = {f"{name}.out{index}": shape for index, shape in enumerate(_ARRAY.findall(result))}
        for index, (new, shape) in enumerate(outputs.items()):
            lines.append(f"{new}.wide = {_wide(shape)} get-tuple-element({name}.wide), index={index}")
            lines.append(f"{new} = {shape} convert({new}.wide)")
        return "\n".join([*lines, f"{root}{name} = {result} tuple({', '.join(outputs)})"])

    def add_wide_copy(found: re.Match[str]) -> str:
        copy = re.sub(r"%[\w.-]+", r"\g<0>.wide", _wide(found[0])) if found[1] in operators else ""
        return f"{found[0]}\n{copy}"

    text = re.sub(r"(?ms)^(%\S+) \(.*?^\}", add_wide_copy, _REFUSED.sub(rewrite, text))
    return bytes(hlo_module_from_text(text).as_serialized_hlo_module_proto())


def install() -> None:
    register_hlo_module_transformation(_widen, name="collrt_float16", platforms="cpu")

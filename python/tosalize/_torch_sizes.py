"""The conditions that an exported program sets on its open sizes, which ONNX does not keep."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ._arrays import Named
from ._exported import refusing

# torch.export gives an open size a range from this on, but runs the program below it too.
_USUAL_LEAST = 2


@dataclass
class SizeGuards:
    program: Any
    examples: Named
    """In the order of the program's inputs."""

    def conditions(self) -> list[str]:
        found = list(self.program._guards_code)
        for size, bounds in self.program.range_constraints.items():
            if str(size) in self._sizes({}):
                found += [f"{size} >= {bounds.lower}"] * bool(bounds.lower > _USUAL_LEAST)
                found += [f"{size} <= {bounds.upper}"] * bool(bounds.upper < sys.maxsize)
        return found

    def refuse_broken(self, shapes: Mapping[str, Sequence[int]], dims: Mapping[str, int]) -> None:
        """The sizes are those of the examples, but for the options of these names."""
        torch, sizes = sys.modules["torch"], self._sizes(shapes) | dict(dims)
        chosen = ([sizes.get(str(size), size) for size in shape] for shape in self._declared())
        trees = torch.utils._pytree
        arguments = trees.tree_map_only(
            torch.Tensor,
            lambda _: torch.empty(next(chosen), device="meta"),
            trees.tree_leaves(self.program.example_inputs),
        )
        failure = "the program was not exported for these sizes"
        with refusing("argument", failure, "export it with an example that has them"):
            module = self.program.module()
            if hasattr(module, "_guards_fn") or self.conditions():
                module._guards_fn(*arguments)

    def _declared(self) -> list[Any]:
        """The shape of each input."""
        torch, names = sys.modules["torch"], self.program.graph_signature.user_inputs
        nodes = self.program.graph.find_nodes(op="placeholder")
        values = [node.meta["val"] for node in nodes if node.name in names]
        return [value.shape for value in values if torch.is_tensor(value)]

    def _sizes(self, shapes: Mapping[str, Sequence[int]]) -> dict[str, int]:
        declared = dict(zip(self.examples, self._declared(), strict=True))
        given = [*((name, x.shape) for name, x in self.examples.items()), *shapes.items()]
        return {
            str(size): value
            for name, shape in given
            for size, value in zip(declared.get(name, ()), shape, strict=False)
            if not isinstance(size, int)
        }

"""Shape rules for the ops that do arithmetic on dimensions, or are too common to ask onnx about.

A rule gives the shape of the first result, with None for an unknown length, or None for an unknown
rank. It may assume that the op succeeds.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest

import onnx_ir as ir

from matcher.graph import dims
from matcher.graph.dims import Dim
from matcher.graph.facts import Elements, Shape, elements_of, shape_of
from matcher.graph.operands import TO_THE_END, axes_of, index_range, named_input, setting
from matcher.ops.row import ShapeRule, Sketch


def input_shape(node: ir.Node, position: int = 0) -> Shape:
    value = node.inputs[position]
    if value is None or (shape := shape_of(value)) is None:
        raise LookupError("the rank is unknown")
    return shape


def optional_input(node: ir.Node, position: int) -> ir.Value | None:
    return node.inputs[position] if position < len(node.inputs) else None


def known_shape(value: ir.Value | None) -> Shape | None:
    return None if value is None else shape_of(value)


def _elements(value: ir.Value | None) -> Elements:
    if (elements := elements_of(value)) is None:
        raise LookupError("the number of elements is unknown")
    return elements


def broadcast(left: Sequence[Dim | None], right: Sequence[Dim | None]) -> Sequence[Dim | None]:
    if len(left) < len(right):
        if right[len(right) - len(left) :] == left:
            return right
    elif not right or left[len(left) - len(right) :] == right or (right[-1] == 1 and left[:-1] == right[:-1]):
        return left
    return [_broadcast_one(a, b) for a, b in zip_longest(reversed(left), reversed(right), fillvalue=1)][::-1]


def _broadcast_one(a: Dim | None, b: Dim | None) -> Dim | None:
    if a is None or b is None:
        return next((size for size in (a, b) if isinstance(size, int) and size != 1), None)
    return dims.broadcast(a, b)


def broadcast_inputs(node: ir.Node, opset: int) -> Sketch:
    shape: Sequence[Dim | None] = input_shape(node)
    for position in range(1, len(node.inputs)):
        shape = broadcast(shape, input_shape(node, position))
    return shape


def biased(node: ir.Node, opset: int) -> Sketch:
    """In float16, onnxruntime may run such an op as its definition, where the bias broadcasts both ways."""
    return broadcast_inputs(node, opset) if all(node.inputs) else input_shape(node)


def product_of(left: Shape, right: Shape) -> Sketch:
    if len(right) == 2:
        return left[:-1] + right[1:]
    return [*broadcast(left[:-2], right[:-2]), *left[-2:-1], *(right[-1:] if len(right) > 1 else ())]


def matmul(node: ir.Node, opset: int, right_at: int = 1) -> Sketch:
    return product_of(input_shape(node), input_shape(node, right_at))


def reshape(node: ir.Node, opset: int) -> Sketch:
    target = _elements(node.inputs[1])
    source = known_shape(node.inputs[0])
    copies = not setting(node, "allowzero", opset)
    shape: list[Dim | None] = []
    rest = None
    for axis, size in enumerate(target):
        if isinstance(size, int) and size <= 0:
            rest = axis if size == -1 else rest
            size = None if size < 0 else 0 if not copies else None if source is None else source[axis]
        elif size is not None and not dims.never_negative(size):
            size = None
        shape.append(size)
    if copies:
        shape = [_unless_copied(shape, axis, source) for axis in range(len(shape))]
    known = [size for size in shape if size is not None]
    if source is not None and rest is not None and len(known) == len(shape) - 1:
        shape[rest] = (
            dims.quotient_of_products(source, known) if copies else _rest_beside_zeros(source, known)
        )
    return shape


def _unless_copied(target: Sequence[Dim | None], axis: int, source: Shape | None) -> Dim | None:
    """A length in a Reshape's target that is 0 at run time copies the input's."""
    size = target[axis]
    if size is None or isinstance(size, int) or source is None:
        return size if size is None or isinstance(size, int) or dims.never_negative(size - 1) else None
    if axis >= len(source) or dims.vanishes_with(source[axis], size):
        return size
    is_empty = size in source or dims.vanishes_with(dims.product(source), size)
    if is_empty and None not in target:  # the op then fails, unless a second length is 0 as well
        return size
    return dims.or_copied(size, source[axis], is_empty)


def _rest_beside_zeros(source: Shape, known: Sequence[Dim]) -> Dim:
    """For a -1 beside a length of 0, onnxruntime divides the lengths that are not 0."""
    rest = dims.quotient_of_products(source, known)
    varying = Counter(size for size in known if not isinstance(size, int))
    if 0 not in known and varying <= Counter(source):
        return rest
    above, below = ([dims.larger(size, 1) for size in sizes] for sizes in (source, known))
    return dims.if_zero(dims.product(known), dims.quotient_of_products(above, below), rest)


def flatten(node: ir.Node, opset: int) -> Sketch:
    shape, axis = input_shape(node), setting(node, "axis", opset, 1)
    return [dims.product(shape[:axis]), dims.product(shape[axis:])]


def transpose(node: ir.Node, opset: int) -> Sketch:
    order = setting(node, "perm", opset)
    if order is not None and node.inputs[0] is not None and shape_of(node.inputs[0]) is None:
        return [None] * len(order)
    shape = input_shape(node)
    return shape[::-1] if order is None else tuple([shape[axis] for axis in order])


def _positions(axes: Sequence[int], rank: int) -> set[int]:
    return {range(rank)[axis] for axis in axes}


def squeeze(node: ir.Node, opset: int) -> Sketch:
    shape, axes = input_shape(node), axes_of(node, opset)
    if axes is None:
        return [size for size in shape if size != 1] if all(isinstance(size, int) for size in shape) else None
    return [size for axis, size in enumerate(shape) if axis not in _positions(axes, len(shape))]


def unsqueeze(node: ir.Node, opset: int) -> Sketch:
    shape, axes = list(input_shape(node)), axes_of(node, opset) or ()
    for axis in sorted(_positions(axes, len(shape) + len(axes))):
        shape.insert(axis, 1)
    return shape


def concat(node: ir.Node, opset: int) -> Sketch:
    shapes = [input_shape(node, position) for position in range(len(node.inputs))]
    [joined] = _positions([setting(node, "axis", opset)], len(shapes[0]))
    # onnxruntime lets an empty part differ on the other axes, so a sure length is preferred.
    shapes = [shape for shape in shapes if shape[joined] != 0] or shapes[:1]
    return [
        sum(sizes) if axis == joined else next((size for size in sizes if isinstance(size, int)), sizes[-1])
        for axis, sizes in enumerate(zip(*shapes, strict=True))
    ]


def gather(node: ir.Node, opset: int) -> Sketch:
    shape = input_shape(node)
    [axis] = _positions([setting(node, "axis", opset, 0)], len(shape))
    return shape[:axis] + input_shape(node, 1) + shape[axis + 1 :]


def slice_(node: ir.Node, opset: int) -> Sketch:
    def bounds(name: str) -> Sequence[Dim | None]:
        if name in node.attributes:
            return list(node.attributes[name].as_ints())
        return _elements(named_input(node, name, opset))

    shape: list[Dim | None] = list(input_shape(node))
    starts, ends = bounds("starts"), bounds("ends")
    axes = setting(node, "axes", opset, range(len(starts)))
    steps = setting(node, "steps", opset, [1] * len(starts))
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        shape[axis] = _slice_length(shape[axis], start, end, step)
    return shape


def _slice_length(length: Dim | None, start: Dim | None, end: Dim | None, step: int) -> Dim | None:
    if length is None or start is None or end is None:
        return None
    if isinstance(length, int) and isinstance(start, int) and isinstance(end, int):
        return len(index_range(length, start, end, step))
    if step != 1 or not dims.never_negative(start):
        return None
    if isinstance(end, int) and end >= TO_THE_END:
        stop = length
    elif dims.never_negative(end):
        stop = dims.smaller(end, length)
    else:
        return None
    return stop - start if dims.never_negative(stop - start) else None


def lengths_in(value: ir.Value | None) -> list[Dim | None]:
    return [size if size is not None and dims.never_negative(size) else None for size in _elements(value)]


def tile(node: ir.Node, opset: int) -> Sketch:
    pairs = zip(input_shape(node), lengths_in(node.inputs[1]), strict=True)
    return [None if times is None else size * times for size, times in pairs]


def range_(node: ir.Node, opset: int) -> Sketch:
    start, end, step = (_elements(value)[0] for value in node.inputs)
    if isinstance(start, int) and isinstance(end, int) and isinstance(step, int):
        return [len(range(start, end, step))]
    proven = start is not None and end is not None and step == 1 and dims.never_negative(end - start)
    return [end - start if proven else None]  # type: ignore[operator]


def reduced_shape(node: ir.Node, opset: int, keepdims: bool) -> Shape:
    shape, axes = input_shape(node), axes_of(node, opset)
    if axes is None and node.attributes.get_int("noop_with_empty_axes"):
        return shape
    reduced = _positions(axes or range(len(shape)), len(shape))
    if keepdims:
        return tuple([1 if axis in reduced else size for axis, size in enumerate(shape)])
    return tuple([size for axis, size in enumerate(shape) if axis not in reduced])


def reduction(node: ir.Node, opset: int) -> Sketch:
    return reduced_shape(node, opset, setting(node, "keepdims", opset, 1))


def split(node: ir.Node, opset: int) -> list[Sketch]:
    shape, count = input_shape(node), len(node.outputs)
    axis = range(len(shape))[setting(node, "axis", opset, 0)]
    length, given = shape[axis], named_input(node, "split", opset)
    sizes: Sequence[Dim | None]
    if "split" in node.attributes:
        sizes = node.attributes["split"].value
    elif given is not None and shape_of(given) != (0,):
        sizes = [None] * count if elements_of(given) is None else lengths_in(given)
    elif isinstance(length, int):
        part = -(-length // count)
        sizes = [*[part] * (count - 1), max(length - part * (count - 1), 0)]
    else:
        sizes = [dims.exact_quotient(length, count)] * count
    if len(sizes) != count:
        raise ValueError("each result needs a size")
    return [[*shape[:axis], size, *shape[axis + 1 :]] for size in sizes]


def shape_vector(node: ir.Node, opset: int) -> Sketch:
    if node.inputs[0] is None or (shape := shape_of(node.inputs[0])) is None:
        return [None]
    return (len(shape[setting(node, "start", opset) : setting(node, "end", opset)]),)


def like_input(position: int) -> ShapeRule:
    return lambda node, opset: input_shape(node, position)


def unknown(node: ir.Node, opset: int) -> Sketch:
    return None


def unknown_type(node: ir.Node) -> None:
    return None


def scalar(node: ir.Node, opset: int) -> Sketch:
    return []


def expand(node: ir.Node, opset: int) -> Sketch:
    return [*broadcast(input_shape(node), lengths_in(node.inputs[1]))]


def filled(node: ir.Node, opset: int) -> Sketch:
    return lengths_in(node.inputs[0])


def global_pool(node: ir.Node, opset: int) -> Sketch:
    shape = input_shape(node)
    return [*shape[:2], *[1] * (len(shape) - 2)]


def gemm(node: ir.Node, opset: int, right_at: int = 1) -> Sketch:
    """From opset 29 on, the left operand may have any rank."""
    left: Sketch = known_shape(node.inputs[0]) or ((None, None) if opset < 29 else None)
    right = known_shape(node.inputs[right_at]) or (None, None)
    if left is None:
        return None
    rows = (*left[:-2], left[-1]) if node.attributes.get_int("transA") and len(left) > 1 else left[:-1]
    return [*rows, right[0 if node.attributes.get_int("transB") else 1]]

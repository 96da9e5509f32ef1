"""Runs a case on a tape. Either its gradients match PyTorch's, or it has none and is refused."""

import ctypes
from collections.abc import Iterator
from typing import Any

from case import Bundle, Call, Data, Result, Updated, walk
from check import REFUSALS, Fault, Refused, Tables, Trial, array, require
from derivatives import TRAINED, GradientCase, Root, expected_gradients, floating_inputs
from expect import FLOATS, Expected
from headers import CONSTANTS
from memory import Placed, random_strides
from record import Source
from torch import Tensor

# The functions that make a floating result from a floating input, and yet have no gradient.
WITHOUT_GRADIENT = {"tl_attention_cached", "tl_attention_cached_batch", "tl_coalesce"}
WITHOUT_GRADIENT |= {"tl_unique", "tl_unique_along"}

HANDLES = ctypes.POINTER(ctypes.c_void_p)
BACKWARD = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_void_p] * 5, HANDLES)


def new_handles(count: int) -> Any:
    return array(ctypes.c_void_p, [None] * count)


def frozen_tensors(call: Call) -> list[Tensor]:
    """Those that a prepared layer is made of, or that are among the options. A bundle detaches."""
    parts = [p for _, value in call.arguments if type(value) in (Call, dict) for p in walk(value)]
    bundled = {id(x) for part in parts if isinstance(part, Bundle) for x in walk(part)}
    return [x for x in parts if isinstance(x, Tensor) and id(x) not in bundled]


class GradientTrial(Trial):
    """A case with its choice of tracked inputs and of seed gradients."""

    refusals = (*REFUSALS, CONSTANTS["TL_ERR_UNSUPPORTED"])
    gives_destinations = False

    def __init__(self, c: GradientCase, tables: Tables) -> None:
        super().__init__(c, tables)
        self.case = c
        self.rules: list[str] = []
        inputs = floating_inputs(c.made)
        c.constants += frozen_tensors(c.made)
        free = [x for x in inputs if not c.is_constant(x)]
        count = c.pick(len(free), c.between(1, len(free)))
        self.tracked = c.random.sample(free, min(count, len(free)))
        constants = [x for x in c.constants if x is not None and x.dtype in TRAINED]
        if constants and c.chance(0.05 if free else 1):
            self.tracked.append(c.pick(*constants))
        # The tape copies what is borrowed, and saves in place what the library owns.
        self.owned_keys = {id(x) for x in inputs if id(x) not in c.strides and c.chance(0.5)}
        floating = [
            index
            for index, (y, expected) in enumerate(zip(self.outputs, c.expected, strict=False))
            if isinstance(y, Result) and expected.value.dtype in FLOATS
        ]
        self.floating = floating if self.tracked else []
        if self.tracked:
            self.expect_refusal()
        self.roots = [] if c.refusal or not self.floating else self.choose_roots()

    def expect_refusal(self) -> None:
        c = self.case
        given = [y for _, value in c.made.arguments if type(value) is not Data for y in walk(value)]
        writes = any(isinstance(y, Updated) and y.tensor.dtype in FLOATS for y in given)
        is_narrow = any(c.expected[index].value.dtype not in TRAINED for index in self.floating)
        c.refuse(writes and not self.floating, "a write has no gradient")
        c.refuse(is_narrow, "a tracked result is f32 or f64")
        c.refuse(c.made.function in WITHOUT_GRADIENT, "WITHOUT_GRADIENT lists the function")
        c.refuse(any(map(c.is_constant, self.tracked)), "one of the case's constants is tracked")

    def choose_roots(self) -> list[Root]:
        """Some results. Sometimes inputs too, so that a rule meets a gradient that has begun."""
        c = self.case
        chosen = c.random.sample(self.floating, c.between(1, len(self.floating)))
        ends = [(True, index, c.expected[index].value) for index in chosen]
        ends += [(False, i, x) for i, x in enumerate(c.taken) if self.tracks(x) and c.chance(0.15)]
        roots = [Root(kind, i, c.tensor(y.dtype, y.shape, "finite")) for kind, i, y in ends]
        for seed in (root.seed for root in roots):
            strides = zip(random_strides(c.random, seed.shape), seed.stride(), strict=True)
            self.inputs[id(seed)] = seed
            self.places[id(seed)] = Placed(
                seed.dtype, seed.shape, [s * bool(k) for s, k in strides]
            )
            self.owned_keys |= {id(seed)} if c.chance(0.5) else set()
        return roots

    def tracks(self, x: Tensor) -> bool:
        return any(x is other for other in self.tracked)

    def made_by(self, function: str, *arguments: Any) -> Any:
        handle = self.owned("tl_tensor", ctypes.c_void_p())
        self.invoke(function, *arguments, ctypes.byref(handle))
        return handle.value

    def borrow(self, key: int) -> Any:
        if key not in self.handles:
            handle = super().borrow(key)
            if key in self.owned_keys:
                handle = self.made_by("tl_cast", handle, self.tl.tl_tensor_dtype(handle))
            if any(key == id(x) for x in self.tracked):
                handle = self.made_by("tl_tape_watch", self.tape, handle)
            self.handles[key] = handle
        return self.handles[key]

    def perform(self) -> None:
        self.tape = self.owned("tl_tape", ctypes.c_void_p())
        self.call(Call("tl_tape_create"), ctypes.byref(self.tape))
        self.tables.inside.note_rules(self.tape)
        super().perform()

    def new_result(self, y: Any) -> Placed:
        handle = self.slots[id(y)].value
        is_tracked = self.outputs.index(y) in self.floating
        require(self.tl.tl_tensor_is_tracked(handle) == is_tracked, "a result's tracking is wrong")
        return self.place_of(handle)

    def results(self) -> list[Any]:
        """The outputs, and then the gradient of each tracked input, or None."""
        outputs = super().results()
        if not self.roots:
            return outputs
        self.rules = self.tables.recorded_rules()
        gradients = new_handles(len(self.tracked))
        try:
            self.backward()
            watched = array(ctypes.c_void_p, [self.handles[id(x)] for x in self.tracked])
            self.invoke("tl_tape_gradients", self.tape, watched, len(watched), gradients)
        except Refused as error:
            raise Fault(f"the backward pass failed: {error}") from None
        for handle in gradients:
            self.owned("tl_tensor", handle)
        for key in self.owned_keys:
            fault = Expected(self.inputs[key]).fault(self.place_of(self.handles[key]).read())
            require(not fault, f"an input or a seed has changed: it {fault}")
        return outputs + [handle and self.place_of(handle).read() for handle in gradients]

    def backward(self) -> None:
        """Several roots are joined by a function whose backward pass gives each its seed."""
        ends = [
            self.slots[id(self.outputs[root.index])].value
            if root.is_output
            else self.handles[id(self.case.taken[root.index])]
            for root in self.roots
        ]
        seeds = [self.borrow(id(root.seed)) for root in self.roots]
        if len(ends) == 1 and self.c.seed % 2:
            self.invoke("tl_tape_backward", self.tape, ends[0], seeds[0], None)
            return

        def give_seeds(*arguments: Any) -> int:
            # Each is a copy or a second handle, since a rule may overwrite only the former.
            for index, seed in enumerate(seeds):
                out = ctypes.c_void_p()
                if self.c.seed % 4:
                    self.tl.tl_cast(
                        self.ctx, seed, self.tl.tl_tensor_dtype(seed), ctypes.byref(out)
                    )
                else:
                    self.tl.tl_tensor_alias(self.ctx, seed, ctypes.byref(out))
                arguments[-1][index] = out
            return 0

        zero = array(
            ctypes.c_void_p, [self.made_by("tl_tensor_zeros", CONSTANTS["TL_F32"], None, 0)]
        )
        inputs, function = array(ctypes.c_void_p, ends), BACKWARD(give_seeds)
        loss = self.made_by("tl_tape_custom", inputs, len(ends), zero, 1, function, None)
        self.invoke("tl_tape_backward", self.tape, loss, None, None)

    def expectations(self, got: list[Any]) -> Iterator[tuple[str, Expected | None]]:
        yield from super().expectations(got)
        self.share_used = 0  # so that the table has the gradients' own
        if self.roots:
            gradients = expected_gradients(self.case, self.roots, got[: len(self.outputs)])
            by_key = dict(zip(map(id, self.case.taken), gradients, strict=True))
            numbers = Source(self.c).numbers
            for x in self.tracked:
                yield f"the gradient of input({numbers[id(x)]})", by_key[id(x)]

    def describe(self, numbers: dict[int, int]) -> Iterator[str]:
        yield from super().describe(numbers)
        tracked = [f"input({numbers[id(x)]})" for x in self.tracked]
        copied = [f"input({numbers[key]})" for key in self.owned_keys if key in numbers]
        yield f"tracked: {', '.join(tracked)}; owned by the library: {', '.join(copied)}"
        for root in self.roots:
            end = root.index if root.is_output else numbers[id(self.case.taken[root.index])]
            where = f"{'output' if root.is_output else 'input'}({end})"
            yield f"the seed of {where} {self.layout_of(id(root.seed))}"

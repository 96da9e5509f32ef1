"""Runs a case: lays its tensors out in memory, calls the library, and judges the outcome."""

import ctypes
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from case import Bundle, Call, Case, Data, Result, Text, Updated, walk
from expect import DTYPE_CODES, DTYPES, Expected
from headers import CONSTANTS, RULES, SCALARS, STRUCTS, Declaration, Library
from memory import Placed, dense_strides, has_layout, random_strides, row_major
from torch import Tensor

DTYPE_OF_CODE = {CONSTANTS[code]: dtype for dtype, code in DTYPE_CODES.items()}
THREADS = (1, 2, 3, 7)
CAUSES = ("ARGUMENT", "SHAPE", "DTYPE", "INDEX", "READ_ONLY", "LIMIT", "NOT_FOUND")
REFUSALS = tuple(CONSTANTS[f"TL_ERR_{cause}"] for cause in CAUSES)


class Fault(Exception):
    """The library differs from what the case expects."""


class Refused(Exception):
    """The library gave an error."""


def require(condition: Any, fault: str) -> None:
    if not condition:
        raise Fault(fault)


def struct(name: str, **fields: Any) -> Any:
    return STRUCTS[name](size=ctypes.sizeof(STRUCTS[name]), **fields)


def array(ctype: Any, values: Any) -> Any:
    return (ctype * len(values))(*values)


class Tables:
    """Each distinct kernel table of this machine, with a context for each thread count."""

    def __init__(self, build: Path) -> None:
        self.tl = tl = Library(build / "libtenlane.so")
        self.inside = ctypes.CDLL(str((build / "tests/oracle-inside.so").resolve()))
        self.inside.was_recorded.restype = ctypes.c_bool
        self.runtimes: dict[str, Any] = {}
        self.contexts: dict[tuple[str, int], Any] = {}
        for isa in (value for name, value in CONSTANTS.items() if name.startswith("TL_ISA_")):
            for flags in (0, CONSTANTS["TL_RUNTIME_NO_BLIS"]):
                runtime = self.create("runtime", max_isa=isa, flags=flags)
                if (
                    self.runtimes.setdefault(tl.tl_runtime_kernels(runtime).decode(), runtime)
                    != runtime
                ):
                    tl.tl_runtime_destroy(runtime)
        for table, runtime in self.runtimes.items():
            for threads in THREADS:
                self.contexts[table, threads] = self.create("context", runtime, threads=threads)
                if threads > 2:
                    self.inside.split_small_jobs(self.contexts[table, threads])

    def create(self, kind: str, *parents: Any, **options: Any) -> Any:
        handle, given = ctypes.c_void_p(), ctypes.byref(struct(f"tl_{kind}_options", **options))
        status = getattr(self.tl, f"tl_{kind}_create")(*parents, given, None, ctypes.byref(handle))
        require(status == 0, f"no {kind}: status {status}")
        return handle

    def recorded_rules(self) -> list[str]:
        return [name for rule, name in enumerate(RULES) if self.inside.was_recorded(rule)]

    def leaks(self, table: str) -> int:
        counts = struct("tl_live_counts")
        self.tl.tl_runtime_live_counts(self.runtimes[table], ctypes.byref(counts))
        return counts.tensors + counts.objects


class Trial:
    """A case with its choice of strides, destinations and kernels."""

    refusals = REFUSALS
    gives_destinations = True

    def __init__(self, c: Case, tables: Tables) -> None:
        self.c, self.tables, self.tl = c, tables, tables.tl
        self.table = c.pick(*tables.runtimes)
        self.threads = c.pick(*THREADS[1:])
        self.true = c.pick(1, 1, 2, -1, -128)
        self.share_used = 0.0
        parts = [*walk(c.made)]
        self.outputs = [part for part in parts if isinstance(part, Result | Updated)]
        tensors = {id(x): c.substitutes.get(id(x), x) for x in parts if isinstance(x, Tensor)}
        written = {id(y.tensor): y for y in self.outputs if isinstance(y, Updated)}
        pointed = {id([*walk(part)][-1]) for part in parts if isinstance(part, Data)}
        self.inputs = {k: x for k, x in tensors.items() if k not in written or written[k].is_read}
        # By the `id` of a tensor, or of a `Result` whose destination is given.
        self.places: dict[int, Placed] = {}
        for key, x in self.inputs.items():
            strides = c.strides.get(key) or random_strides(c.random, x.shape)
            if key in pointed:
                strides = dense_strides(x.shape, row_major(x.dim()))
            elif key not in written and key not in c.strides:
                strides = [s if kept else 0 for s, kept in zip(strides, x.stride(), strict=True)]
            self.places[key] = Placed(x.dtype, x.shape, strides)
            self.places[key].is_read_only = key not in written and c.chance(0.3)
        self.hosts = [place for key, place in self.places.items() if key not in written]
        for key in tensors.keys() - self.inputs.keys():
            self.places[key] = self.destination(tensors[key], may_misfit=False)
        new = [y for parameter, x in c.made.arguments if parameter.name == "out" for y in walk(x)]
        for y, expected in zip(self.outputs, c.expected, strict=False):
            if self.gives_destinations and isinstance(y, Result) and y not in new and c.chance(0.6):
                self.places[id(y)] = self.destination(expected.value, may_misfit=True)

    def destination(self, model: Tensor, may_misfit: bool) -> Placed:
        """Apart from the inputs, exactly on one, or across one. A spoiled one must be refused."""
        c, dtype, shape = self.c, model.dtype, [*model.shape]
        flaw = c.pick("read-only", "repeats", "shape", "dtype") if c.spoils() else ""
        if flaw == "shape" and may_misfit:
            shape = c.spoiled_shape(shape)
        elif flaw == "dtype" and may_misfit:
            dtype = c.pick(*(other for other in DTYPES if other != dtype))
        strides = random_strides(c.random, shape)
        if flaw == "repeats" and model.numel() > 1:
            strides[shape.index(max(shape))] = 0
        fits = (dtype, shape) == (model.dtype, [*model.shape]) and 0 not in strides
        c.refuse(flaw == "read-only" or not fits, f"the destination has a flaw: {flaw}")
        if flaw or not self.hosts or c.chance(0.4):
            return Placed(dtype, shape, strides, is_read_only=flaw == "read-only")
        host = self.hosts.pop(c.between(0, len(self.hosts) - 1))
        if [*host.shape] == shape and 0 not in host.strides and c.chance(0.7):
            strides = [*host.strides]
        shift = c.pick(0, 0, 0, 1, -1, c.between(0, (host.end - host.start) // dtype.itemsize))
        return Placed(dtype, shape, strides, host.memory, host.start + shift * dtype.itemsize)

    def judge(self) -> None:
        alone = self.run(1, misalignment=0)
        together = self.run(self.threads, misalignment=8 * self.c.between(0, 7))
        require(self.tables.leaks(self.table) == 0, "a handle leaked")
        if self.c.refusal:
            return
        for (name, expected), got, again in zip(
            self.expectations(alone), alone, together, strict=True
        ):
            if expected is None:
                require(got is None or not got.any(), f"{name} must be NULL or zeros")
                continue
            require(got is not None and again is not None, f"{name} is NULL")
            fault = expected.fault(got)
            require(not fault, f"{name} {fault}")
            self.share_used = max(self.share_used, expected.share_used(got))
            fault = Expected(got).fault(again)
            require(not fault, f"with {self.threads} threads, not 1, {name} {fault}")

    def expectations(self, got: list[Any]) -> Iterator[tuple[str, Expected | None]]:
        """The name of each of `results`, and what it must be."""
        for index, expected in enumerate(self.c.expected):
            yield f"output {index}", expected

    def run(self, threads: int, misalignment: int) -> list[Any]:
        memories = {place.memory for place in self.places.values()}
        for memory in memories:
            memory.allocate(misalignment)
        for key, x in self.inputs.items():
            self.places[key].write(x, self.true)
        before = {memory: memory.data.copy() for memory in memories}
        self.ctx = self.tables.contexts[self.table, threads]
        self.tl.tl_context_seed(self.ctx, self.c.seed, 0)
        self.handles: dict[int, Any] = {}
        self.slots: dict[int, Any] = {}
        got = []
        with ExitStack() as self.cleanup:
            try:
                self.perform()
            except Refused as error:
                require(self.c.refusal, f"refused: {error}")
                new = [slot for key, slot in self.slots.items() if key not in self.places]
                require(not any(slot.value for slot in new), "a failed call gave a handle")
            else:
                require(not self.c.refusal, f"accepted, but {self.c.refusal}")
                require(len(self.outputs) == len(self.c.expected), "the case lacks an output")
                got = self.results()
                for place in filter(None, map(self.destination_of, self.outputs)):
                    place.bits(before[place.memory])[...] = place.bits()
        untouched = all((memory.data == data).all() for memory, data in before.items())
        require(untouched, "wrote outside its destinations, or wrote and failed")
        return got

    def perform(self) -> None:
        self.call(self.c.made)

    def destination_of(self, y: Result | Updated) -> Placed | None:
        return self.places.get(id(y.tensor if isinstance(y, Updated) else y))

    def results(self) -> list[Any]:
        return [(self.destination_of(y) or self.new_result(y)).read() for y in self.outputs]

    def place_of(self, handle: Any) -> Placed:
        tl = self.tl
        require(handle, "a result is NULL")
        sizes = ctypes.c_int64 * tl.tl_tensor_rank(handle)
        shape = [*sizes.from_address(tl.tl_tensor_shape(handle))]
        strides = [*sizes.from_address(tl.tl_tensor_strides(handle))]
        dtype = DTYPE_OF_CODE[tl.tl_tensor_dtype(handle)]
        place = Placed.at(tl.tl_tensor_data(handle), dtype, shape, strides)
        place.is_read_only = tl.tl_tensor_is_read_only(handle)
        require(tl.tl_tensor_count(handle) == place.bits().size, "the count is wrong")
        require(tl.tl_tensor_is_contiguous(handle) == place.is_row_major(), "contiguity is wrong")
        is_fixed = bool(place.is_read_only or tl.tl_tensor_saved_for(handle))
        require((tl.tl_tensor_data_mut(handle) is None) == is_fixed, "data_mut is wrong")
        return place

    def new_result(self, y: Any) -> Placed:
        place = self.place_of(self.slots[id(y)].value)
        models = [self.places[key] for key in [*map(id, y.of)] or self.inputs]
        require(
            has_layout(y.layout, place, models), f"strides {place.strides} are not `{y.layout}`"
        )
        return place

    def call(self, call: Call, *out: Any) -> None:
        arguments = [self.convert(parameter, value) for parameter, value in call.arguments]
        self.invoke(call.function, *arguments, *out)

    def invoke(self, function: str, *arguments: Any) -> None:
        status = getattr(self.tl, function)(self.ctx, *arguments)
        if status != 0:
            message = self.tl.tl_context_error(self.ctx).decode()
            require(status in self.refusals and message, f"status {status}: {message}")
            raise Refused(message)

    def owned(self, kind: str, handle: Any) -> Any:
        self.cleanup.callback(getattr(self.tl, f"{kind}_destroy"), handle)
        return handle

    def borrow(self, key: int) -> Any:
        if key not in self.handles:
            place, handle = self.places[key], self.owned("tl_tensor", ctypes.c_void_p())
            shape, strides = (array(ctypes.c_int64, s) for s in (place.shape, place.strides))
            flags = CONSTANTS["TL_BORROW_READ_ONLY"] * place.is_read_only
            options = struct("tl_borrow_options", strides=ctypes.addressof(strides), flags=flags)
            layout = (CONSTANTS[DTYPE_CODES[place.dtype]], shape, len(shape), place.address())
            self.invoke("tl_tensor_borrow", *layout, ctypes.byref(options), ctypes.byref(handle))
            self.handles[key] = handle.value
        return self.handles[key]

    def result_slots(self, results: list[Result]) -> Any:
        slots = array(ctypes.c_void_p, [None] * len(results))
        for index, y in enumerate(results):
            slot = ctypes.c_void_p.from_buffer(slots, index * ctypes.sizeof(ctypes.c_void_p))
            self.slots[id(y)] = slot
            if id(y) in self.places:
                slot.value = self.borrow(id(y))
            else:
                self.owned("tl_tensor", slot)
        return slots

    def convert(self, parameter: Declaration, value: Any) -> Any:
        match value:
            case Tensor() as x:
                return self.borrow(id(x))
            case Updated(x):
                return self.borrow(id(x))
            case Data():
                return self.places[id([*walk(value)][-1])].address()
            case Result():
                return self.result_slots([value])
            case [Result(), *_]:
                return self.result_slots([*value])
            case Text(text):
                return text.encode()
            case torch.dtype():
                return CONSTANTS[DTYPE_CODES[value]]
            case str():
                return sum(CONSTANTS[name] for name in value.split(" | ") if name != "0")
            case list() | tuple():
                items = [self.convert(parameter, item) for item in value]
                if parameter.base in STRUCTS:
                    return tuple(items)
                return array(SCALARS.get(parameter.base, ctypes.c_void_p), items)
            case dict():
                fields = {name: self.convert(parameter, field) for name, field in value.items()}
                return ctypes.byref(struct(parameter.base, **fields))
            case Call():
                handle = self.owned(parameter.base, ctypes.c_void_p())
                self.call(value, ctypes.byref(handle))
                return handle
            case Bundle(tensors):
                bundle = self.convert(parameter, Call("tl_bundle_create"))
                for name, x in tensors.items():
                    self.call(Call("tl_bundle_add", bundle, Text(name), x))
                return bundle
        return value

    def describe(self, numbers: dict[int, int]) -> Iterator[str]:
        """The tensors as they were laid out in memory. `numbers` are theirs in the call's text."""
        for key in self.places:
            if key in numbers:
                yield f"input({numbers[key]}) {self.layout_of(key)}"
            elif key not in self.inputs:
                yield f"destination {self.layout_of(key)}"
        yield f"kernels: {self.table}"

    def layout_of(self, key: int) -> str:
        place, x = self.places[key], self.inputs.get(key)
        buffer = [other.memory for other in self.places.values()].index(place.memory)
        values = f": {x.tolist()}" if x is not None and 0 < x.numel() <= 24 else ""
        return (
            f"is {DTYPE_CODES[place.dtype]} {[*place.shape]}, strides {place.strides},"
            f" at byte {place.first} of buffer {buffer}{values}"
        )

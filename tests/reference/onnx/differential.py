"""Compares the seeded cases of each `cases_*.py` with ONNX Runtime or onnx.reference.

A case runs three times: as it is, with no passes on inputs of random strides, and on the portable
kernels with three threads. Each family has a process of its own, so that a crash names its case.
"""

import argparse
import importlib
import mmap
import os
import sys
import traceback
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from binding import Failure, Tenlane
from cases import BF16, F16, F32, F64, FAMILIES, FLOATS, Array, Case, Draw, Family
from headers import CONSTANTS
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

# The default rtol and atol. Several operators of ONNX Runtime compute parts of f64 in f32.
TOLERANCES = {F32: (1e-4, 1e-5), F64: (1e-6, 1e-7), F16: (4e-3, 4e-3), BF16: (3e-2, 3e-2)}
SHOWN_FAILURES = 3


def build(d: Draw, case: Case) -> tuple[onnx.ModelProto, dict[str, Array]]:
    share = d.choice([0, 0, 0.5, 1])
    inputs, declared, initializers = {}, [], []
    for index, (name, x) in enumerate(case.values.items()):
        if name in case.constants or d.chance(share / 4 if index == 0 else share):
            initializers.append(numpy_helper.from_array(x, name))
        else:
            shape = x.shape if d.chance() else [None] * x.ndim
            dtype = helper.np_dtype_to_tensor_dtype(x.dtype)
            declared.append(helper.make_tensor_value_info(name, dtype, shape))
            inputs[name] = x.copy()
    outputs = [onnx.ValueInfoProto(name=name) for name in case.outputs]
    graph = helper.make_graph(case.nodes, "case", declared, outputs, initializers)
    domains = sorted({node.domain for node in case.nodes} - {""})
    opsets = [helper.make_opsetid("", d.opset), *(helper.make_opsetid(x, 1) for x in domains)]
    model = helper.make_model(graph, opset_imports=opsets, functions=case.functions, ir_version=10)
    return model, inputs


def by_onnxruntime(model: onnx.ModelProto, inputs: dict[str, Array]) -> list[Any]:
    """It refuses the newest opsets, but a node means the same in the one that last changed it."""
    older = onnx.ModelProto()
    older.CopyFrom(model)
    opset = older.opset_import[0]
    nodes = [node for node in model.graph.node if not node.domain]
    if not model.functions and not any(a.HasField("g") for n in nodes for a in n.attribute):
        changes = [onnx.defs.get_schema(n.op_type, opset.version).since_version for n in nodes]
        opset.version = max([min(opset.version, 21), *changes])
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(older.SerializeToString(), options, enable_fallback=0)
    return list(session.run(None, inputs))


def by_reference(model: onnx.ModelProto, inputs: dict[str, Array]) -> list[Any]:
    return list(ReferenceEvaluator(model).run(None, {k: x.copy() for k, x in inputs.items()}))


PEERS = {"onnxruntime": by_onnxruntime, "reference": by_reference}


def ask(peer: str, model: onnx.ModelProto, inputs: dict[str, Array]) -> list[Any] | str:
    """The outputs, or why there are none."""
    try:
        return PEERS[peer](model, inputs)
    except Exception as error:
        return f"{peer}: {str(error)[:300]}"


def difference(case: Case, got: Any, expected: Any) -> str | None:
    if isinstance(expected, list):
        if not isinstance(got, list) or len(got) != len(expected):
            return f"expected {len(expected)} values"
        found = (difference(case, x, y) for x, y in zip(got, expected, strict=True))
        return next((f"[{i}] {text}" for i, text in enumerate(found) if text), None)
    if not isinstance(got, np.ndarray) or expected is None:
        return None if got is expected else "is the wrong kind of value"
    expected = np.asarray(expected)
    if (got.dtype, got.shape) != (expected.dtype, expected.shape):
        return f"is {got.dtype}{got.shape}, expected {expected.dtype}{expected.shape}"
    rtol, atol = TOLERANCES.get(got.dtype, (0, 0))
    rtol = rtol if case.rtol is None else case.rtol
    atol = atol if case.atol is None else case.atol
    if got.dtype in FLOATS:
        close = np.isclose(got.astype(F64), expected.astype(F64), rtol, atol, equal_nan=True)
    elif atol >= 1:
        close = np.abs(got.astype(F64) - expected.astype(F64)) <= atol
    else:
        close = got == expected
    if np.all(close):
        return None
    at = tuple(int(i) for i in np.argwhere(~np.asarray(close))[0])
    return f"at {at} is {got[at]}, expected {expected[at]} ({np.sum(~close)} of {got.size} differ)"


def scrambled(d: Draw, x: Array) -> Array:
    """The same elements, with the axes in another order in memory, gaps and reversals."""
    order = d.sample(range(x.ndim), x.ndim)
    steps = [d.choice([1, 1, 1, 2, -1]) for _ in order]
    room = np.ones([x.shape[a] * abs(s) for a, s in zip(order, steps, strict=True)], x.dtype)
    view = room[(*(slice(None, None, s) for s in steps), ...)].transpose(np.argsort(order))
    view[...] = x
    return view


def describe(d: Draw, case: Case, inputs: dict[str, Array]) -> str:
    lines = [f"opset {d.opset}", *(onnx.printer.to_text(n).strip()[:400] for n in case.nodes[:12])]
    for name, x in case.values.items():
        kind = "" if name in inputs else "constant "
        lines.append(f"{name}: {kind}{x.dtype}{x.shape} {x.tolist() if x.size <= 12 else ''}")
    return "".join(f"\n    {line}" for line in lines)


def run_case(best: Tenlane, portable: Tenlane, family: Family, seed: int) -> tuple[str, str]:
    """The peer that agrees, or a word in capitals and the details."""
    d = Draw(f"{family.name}:{seed}", family.since, family.until)
    case = family.make(d)
    model, inputs = build(d, case)
    peers = sorted(PEERS, key=lambda name: name != case.trust)
    peer, expected, excuses = "given", case.expected, []
    while expected is None and peers:
        peer = peers.pop(0)
        answer = ask(peer, model, inputs)
        if isinstance(answer, str):
            excuses.append(answer)
        else:
            expected = answer
    if expected is None:
        return "unanswered", "; ".join(excuses) + describe(d, case, inputs)
    strided = {name: scrambled(d, x) for name, x in inputs.items()}
    for variant, engine, given, flags in [
        ("", best, inputs, 0),
        ("with no passes and random strides, ", best, strided, CONSTANTS["TL_MODEL_NO_PASSES"]),
        ("with portable kernels and three threads, ", portable, strided, 0),
    ]:
        outcome = "WRONG"
        try:
            got = engine.run(model.SerializeToString(), given, flags)
            problem = difference(case, got, expected)
            if problem:
                problem = f"output {problem}, by {peer}"
                if peers and not difference(case, got, ask(peers[-1], model, inputs)):
                    problem += f", but {peers[-1]} agrees with us"
        except Failure as failure:
            outcome, problem = "REFUSED" if failure.is_refusal else "FAILED", str(failure)
        if any(x.tobytes() != case.values[name].tobytes() for name, x in given.items()):
            problem = "an input changed"
        if engine.live_handles():
            problem = "a handle leaked"
        if problem:
            return outcome, variant + problem + describe(d, case, inputs)
    return peer, ""


def run_family(library: Path, family: Family, seeds: range, current: mmap.mmap) -> bool:
    engines = Tenlane(library), Tenlane(library, CONSTANTS["TL_ISA_PORTABLE"], 3)
    counts: Counter[str] = Counter()
    unanswered = ""
    for seed in seeds:
        current[:] = seed.to_bytes(8)
        outcome, details = run_case(*engines, family, seed)
        counts[outcome] += 1
        if outcome == "unanswered":
            unanswered = f"{family.name}:{seed} has no answer: {details}"
        elif details and counts[outcome] <= SHOWN_FAILURES:
            print(f"{outcome} {family.name}:{seed}: {details}", flush=True)
    # A case that no peer can run shows nothing, so most must have an answer.
    is_empty = counts["unanswered"] > len(seeds) // 4
    if is_empty:
        print(unanswered)
    print(f"{family.name}: {', '.join(f'{n} {key}' for key, n in sorted(counts.items()))}")
    return not is_empty and not any(outcome.isupper() for outcome in counts)


def run_apart(library: Path, family: Family, seeds: range) -> bool:
    current = mmap.mmap(-1, 8)
    sys.stdout.flush()
    child = os.fork()
    if child == 0:
        passed = False
        try:
            passed = run_family(library, family, seeds, current)
        except Exception:
            print(f"BROKEN {family.name}:{int.from_bytes(current[:])}: {traceback.format_exc()}")
        sys.stdout.flush()
        os._exit(0 if passed else 1)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if code < 0:
        print(
            f"CRASHED {family.name}:{int.from_bytes(current[:])}: signal {-code}, here or in a peer"
        )
    return code == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path)
    parser.add_argument("--cases", type=int, default=60, help="for each family")
    parser.add_argument("only", nargs="*", help="FAMILY, FAMILY:SEED, or the NAME of cases_NAME.py")
    arguments = parser.parse_intermixed_args()
    warnings.simplefilter("ignore")
    files = {}
    for path in sorted(Path(__file__).parent.glob("cases_*.py")):
        known = len(FAMILIES)
        importlib.import_module(path.stem)
        files[path.stem.removeprefix("cases_")] = FAMILIES[known:]
    failed, count = [], 0
    for choice in arguments.only or files:
        name, _, seed = choice.partition(":")
        families = files.get(name) or [family for family in FAMILIES if family.name == name]
        if not families:
            parser.error(f"there is no family or file of cases called {name}")
        seeds = range(int(seed), int(seed) + 1) if seed else range(arguments.cases)
        failed += [f.name for f in families if not run_apart(arguments.library, f, seeds)]
        count += len(families)
    print(f"{count - len(failed)} of {count} families agree", *failed, sep="\nfailed: ")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())

"""Arithmetic, loops and memory access over llvmlite's IR builder, and compilation for this CPU.

Numba has no vector types, and importing it would add half a second to every command.
"""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

from llvmlite import binding, ir

INT8, INT16, INT32, INT64 = map(ir.IntType, (8, 16, 32, 64))
FLOAT = ir.FloatType()

type Operand = Value | int


@dataclass(frozen=True)
class Value:
    """A scalar or vector of generated code. Integer arithmetic wraps, and addresses are INT64."""

    builder: ir.IRBuilder
    node: ir.Value

    def apply(self, instruction: str, *operands: Operand | ir.Type) -> Value:
        """Emit the `ir.IRBuilder` method `instruction`; an `int` takes this value's type."""
        nodes = map(self._to_node, operands)
        return Value(self.builder, getattr(self.builder, instruction)(self.node, *nodes))

    def __add__(self, other: Operand) -> Value:
        return self.apply("add", other)

    def __sub__(self, other: Operand) -> Value:
        return self.apply("sub", other)

    def __mul__(self, other: Operand) -> Value:
        return self.apply("mul", other)

    def compare(self, operator: str, other: Operand) -> ir.Value:
        return self.builder.icmp_signed(operator, self.node, self._to_node(other))

    def call_intrinsic(self, name: str, *operands: Operand, result_type: Any = None) -> Value:
        """Call LLVM's intrinsic `name`, whose first argument is this value."""
        nodes = [self.node, *map(self._to_node, operands)]
        signature = ir.FunctionType(result_type or self.node.type, [node.type for node in nodes])
        module = self.builder.module
        function = module.globals.get(name) or ir.Function(module, signature, name)
        return Value(self.builder, self.builder.call(function, nodes))

    def select_lanes(self, indices: Sequence[int]) -> Value:
        mask = ir.VectorType(INT32, len(indices))(list(indices))
        return self.apply("shuffle_vector", self, Value(self.builder, mask))

    def split_pairs(self) -> list[Value]:
        """Return the even lanes and the odd lanes."""
        return [self.select_lanes(range(start, self.node.type.count, 2)) for start in (0, 1)]

    def broadcast(self, lane_count: int) -> Value:
        """Return a vector that repeats this scalar."""
        return self.apply("bitcast", ir.VectorType(self.node.type, 1)).select_lanes(
            [0] * lane_count
        )

    def select_if_positive(self, first: Value, second: Value) -> Value:
        return Value(
            self.builder, self.builder.select(self.compare(">", 0), first.node, second.node)
        )

    def load(self, value_type: ir.Type) -> Value:
        """Load from this address."""
        pointer = self.builder.inttoptr(self.node, ir.PointerType())
        return Value(self.builder, self.builder.load(pointer, align=1, typ=value_type))

    def store(self, value: Value) -> None:
        """Store at this address."""
        self.builder.store(value.node, self.builder.inttoptr(self.node, ir.PointerType()), align=1)

    def prefetch(self) -> None:
        """Hint that this address will be read. It need not be valid."""
        pointer = self.apply("inttoptr", ir.PointerType())
        read, locality, data = (Value(self.builder, INT32(flag)) for flag in (0, 2, 1))
        pointer.call_intrinsic("llvm.prefetch.p0", read, locality, data, result_type=ir.VoidType())

    def fetch_and_add(self, increment: int) -> Value:
        """Atomically add to the INT64 at this address, and return its previous value."""
        pointer = self.builder.inttoptr(self.node, ir.PointerType())
        previous = self.builder.atomic_rmw("add", pointer, INT64(increment), "monotonic")
        return Value(self.builder, previous)

    def _to_node(self, operand: Operand | ir.Type) -> Any:
        if isinstance(operand, int):
            return self.node.type(operand)
        return operand.node if isinstance(operand, Value) else operand


class FunctionBuilder:
    """Emits a function of `argument_count` INT64 arguments that returns nothing."""

    def __init__(self, module: ir.Module, name: str, argument_count: int) -> None:
        signature = ir.FunctionType(ir.VoidType(), [INT64] * argument_count)
        self._function = ir.Function(module, signature, name)
        self._builder = ir.IRBuilder(self._function.append_basic_block())
        self.arguments = [Value(self._builder, argument) for argument in self._function.args]

    def make_constant(self, value: int, value_type: ir.Type = INT64) -> Value:
        return Value(self._builder, value_type(value))

    def branch_if_nonzero(self, value: Value) -> AbstractContextManager[Any]:
        """Yield the contexts of the `then` and `else` branches."""
        return self._builder.if_else(value.compare("!=", 0))

    def emit_return(self) -> None:
        self._builder.ret_void()

    @contextmanager
    def loop_while(self, variables: list[Value], limit: Operand) -> Iterator[None]:
        """Repeat the body while `variables[0] < limit`, but at least once.

        The body reads the loop-carried `variables` from the list, and assigns their next values.
        """
        builder = self._builder
        preheader, body = builder.block, self._function.append_basic_block()
        builder.branch(body)
        builder.position_at_end(body)
        phis = [builder.phi(variable.node.type) for variable in variables]
        for index, phi in enumerate(phis):
            phi.add_incoming(variables[index].node, preheader)
            variables[index] = Value(builder, phi)
        yield
        for variable, phi in zip(variables, phis, strict=True):
            phi.add_incoming(variable.node, builder.block)
        exit_block = self._function.append_basic_block()
        builder.cbranch(variables[0].compare("<", limit), body, exit_block)
        builder.position_at_end(exit_block)

    @contextmanager
    def loop(self, stop: Operand, step: int = 1) -> Iterator[Value]:
        """Repeat the body for each index in `range(0, stop, step)`, where `stop` is positive."""
        variables = [self.make_constant(0)]
        with self.loop_while(variables, stop):
            yield variables[0]
            variables[0] += step

    @contextmanager
    def loop_shared(self, counter: Value, stop: Value, step: int) -> Iterator[Value]:
        """Like `loop`, but threads share the indices through the zeroed INT64 at `counter`."""
        variables = [counter.fetch_and_add(step)]
        with self._builder.if_then(variables[0].compare("<", stop)):  # noqa: SIM117
            with self.loop_while(variables, stop):
                yield variables[0]
                variables[0] = counter.fetch_and_add(step)


def is_host_supported() -> bool:
    """Return whether this CPU has AVX2 and FMA, and the system allows generated code to run."""
    try:
        binding.check_jit_execution()
        features = binding.get_host_cpu_features()
    except OSError, RuntimeError:
        return False
    return bool(features.get("avx2") and features.get("fma"))


class CompiledModule:
    """The machine code of `module` for this CPU."""

    def __init__(self, module: ir.Module) -> None:
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
            binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten(), jit=True
        )
        module.triple = machine.triple
        parsed = binding.parse_assembly(str(module), binding.create_context())
        self._engine = binding.create_mcjit_compiler(parsed, machine)
        self._engine.finalize_object()

    def get_function(self, name: str, argument_count: int) -> Callable[..., None]:
        """Return a callable that releases the GIL."""
        prototype = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * argument_count)
        function: Any = prototype(self._engine.get_function_address(name))
        function.engine = self._engine  # owns the machine code
        return function

"""Checks a pure, update or extern definition, and adds it to its Func."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from farm.compiler.analysis.loop_order import LoopOrder
from farm.compiler.errors import HalideError
from farm.compiler.ir.algorithm import Definition, ExternDefinition
from farm.compiler.ir.expr import TRUE, Op, i32, make, var, with_args
from farm.compiler.ir.expr import Expr as Node
from farm.compiler.ir.types import Type
from farm.compiler.ir.walk import fold, nodes
from farm.hl.expressions.operators import RANDOM, SCATTER, SUGAR
from farm.hl.expressions.random_numbers import expand_random, next_definition_number
from farm.hl.expressions.source_lines import lines_of
from farm.hl.expressions.tuples import PLACEHOLDER, call_arguments, expand_placeholder
from farm.hl.expressions.variables import ReductionDomain, implicit_index, rvar_node
from farm.hl.functions.state import ExternState, FuncState, StageState, changed
from farm.hl.location import mistake, user_line
from farm.hl.naming import generated_name, unique_name


def new_func(name: str = "") -> FuncState:
    if "." in name:
        raise mistake(f"Func name \"{name}\" is invalid: it may not contain the character '.'.")
    if not name:
        name = generated_name("f")
        return FuncState(name, name)
    return FuncState(unique_name(name), name)


def func_call(func: FuncState, args: tuple[Node, ...], element: int = 0) -> Node:
    return make(Op.CALL, func.types[element], args, func.name, element, origin=func)


def require_defined(func: FuncState, action: str) -> None:
    if not func.types:
        raise mistake(f'Can\'t {action} Func "{func.name}" because it has not yet been defined.')


def add_stage(func: FuncState, definition: Definition) -> None:
    func.written.append(definition)
    func.stages.append(definition)
    func.stage_schedules.append(StageState(LoopOrder(func.function(), len(func.stages) - 1)))
    changed()


class _References:
    """Collects the variables, domains and calls that the expressions of a definition refer to."""

    def __init__(self, roots: Iterable[Node]) -> None:
        self.domains: dict[ReductionDomain, None] = {}
        self.vars: dict[str, None] = {}
        self.calls: list[Node] = []
        self.placeholders: list[Node] = []
        self.add(roots)

    def add(self, roots: Iterable[Node]) -> None:
        for node in nodes(roots):
            if node.op is Op.VAR:
                if isinstance(node.origin, ReductionDomain):
                    self.domains[node.origin] = None
                else:
                    self.vars[node.name] = None
            elif node.op is Op.CALL and isinstance(node.origin, FuncState):
                self.calls.append(node)
            elif node.op is Op.PLACEHOLDER:
                self.placeholders.append(node)

    def scatter_sizes(self) -> set[int]:
        return {len(node.args) for node in self.placeholders if node.value == SCATTER}


def _in_definition(func: FuncState, problem: str) -> HalideError:
    stage = f"update definition {len(func.stages) - 1}" if func.stages else "the pure definition"
    return mistake(f'In {stage} of Func "{func.name}": {problem}')


def _require_bound(func: FuncState, references: _References, pure: Sequence[str]) -> None:
    for name in references.vars:
        if name not in pure:
            fix = "Put it on the left-hand side"
            if func.stages:
                place = f"{func.name}[{', '.join(func.args)}]"
                fix = f"An update may use a Var only where the pure definition has it: {place}"
            elif implicit_index(name) >= 0:
                fix = "The right-hand side uses implicit variables, so put the placeholder hl._ on the left"
            raise _in_definition(func, f'Undefined variable "{name}". {fix}.')


def _finish(func: FuncState, definition: Definition, references: _References, loops: Sequence[Node]) -> None:
    """Replace the placeholders whose meaning is now known. `loops` holds the variables, in Halide's order."""
    keys = (i32(next_definition_number()), *reversed(loops))

    def resolve(node: Node, below: list[Node]) -> Node:
        if node.op is Op.PLACEHOLDER and node.value == SUGAR:
            return below[0]
        if node.op is Op.PLACEHOLDER and node.value == RANDOM:
            return expand_random(node.type, (*below, *keys))
        return with_args(node, tuple(below))

    lines = lines_of(definition.exprs(), definition.where or user_line())
    if references.placeholders:
        memo: dict[Node, Node] = {}
        definition = replace(
            definition,
            args=tuple(fold(arg, resolve, memo) for arg in definition.args),
            values=tuple(fold(value, resolve, memo) for value in definition.values),
            predicate=fold(definition.predicate, resolve, memo),
        )
        kept = set(nodes(definition.exprs())) if lines else set()
        lines = [(memo[node], where) for node, where in lines if memo[node] in kept]
    for call in references.calls:
        if isinstance(call.origin, FuncState) and call.origin is not func:
            call.origin.allows_updates = False
    add_stage(func, replace(definition, lines=tuple(lines)) if lines else definition)


def _check_signature(func: FuncState, names: Sequence[str], types: tuple[Type, ...]) -> None:
    for at, name in enumerate(names):
        if name in names[:at]:
            raise _in_definition(func, f"arguments {names.index(name)} and {at} are both the Var {name}.")
    if func.required_types and types != func.required_types:
        wanted, given = (", ".join(map(str, each)) for each in (func.required_types, types))
        raise mistake(
            f'Func "{func.name}" is constrained to only hold values of type {wanted} but is defined with values of '
            f"type {given}. Cast them."
        )
    if func.required_dimensions not in (None, len(names)):
        raise mistake(
            f'Func "{func.name}" is constrained to have exactly {func.required_dimensions} dimensions, '
            f"but is defined with {len(names)}."
        )


def implicit_count(values: Iterable[Node]) -> int:
    return 1 + max((implicit_index(name) for value in values for name in value.free), default=-1)


def is_pure_var(node: Node) -> bool:
    return node.op is Op.VAR and node.origin is None


def _define_pure(func: FuncState, args: tuple[Node, ...], values: tuple[Node, ...]) -> None:
    if PLACEHOLDER in args:
        args = expand_placeholder(args, implicit_count(values))
    for at, arg in enumerate(args):
        if not is_pure_var(arg):
            raise mistake(
                f'Argument {at + 1} in initial definition of "{func.name}" is not a Var. '
                "Define the Func at every point first, then update it."
            )
    names, types = tuple(arg.name for arg in args), tuple(value.type for value in values)
    references = _References(values)
    if references.domains:
        raise _in_definition(func, "Reduction domain referenced. Use it in an update, or inside hl.sum().")
    if references.scatter_sizes():
        raise _in_definition(func, "gather and scatter may be used only in an update.")
    _require_bound(func, references, names)
    _check_signature(func, names, types)
    func.args, func.types, func.where = names, types, user_line()
    _finish(func, Definition(args, values, where=func.where), references, args)


def _check_update_values(func: FuncState, values: tuple[Node, ...]) -> None:
    if len(values) != len(func.types):
        raise _in_definition(
            func, f"it has {len(values)} Tuple elements, but the pure definition has {len(func.types)}."
        )
    for at, (value, type_) in enumerate(zip(values, func.types, strict=True)):
        if value.type is not type_:
            which = f"Tuple element {at}" if len(values) > 1 else "the value"
            raise _in_definition(func, f"{which} has type {value.type}, but pure definition has type {type_}. Cast it.")


def define_update(
    func: FuncState, args: tuple[Node, ...], values: tuple[Node, ...], domain: ReductionDomain | None = None
) -> None:
    """Adds an update over `domain`, which by default is the one whose RVars it uses."""
    if func.extern:
        raise mistake(f'Func "{func.name}" has an extern definition, so it cannot be updated.')
    if not func.allows_updates:
        raise mistake(
            f"Func {func.name} cannot be given a new update definition, because it has already been realized or used "
            "in the definition of another Func."
        )
    args = call_arguments(args, len(func.args), f'Func "{func.name}"')
    _check_update_values(func, values)
    references = _References((*args, *values))
    domain = domain or next(iter(references.domains), None)
    rvars, predicate = domain.as_looped() if domain else ((), TRUE)
    references.add([predicate])
    if len(references.domains) > 1:
        listed = " and ".join(each.name for each in references.domains)
        raise _in_definition(func, f"Multiple reduction domains found: {listed}. Use one RDom with more dimensions.")
    if len(references.scatter_sizes()) > 1:
        raise _in_definition(func, "every gather and scatter must have the same number of elements.")

    pure = {at: arg for at, arg in enumerate(args) if is_pure_var(arg) and arg.name == func.args[at]}
    _require_bound(func, references, [arg.name for arg in pure.values()])
    for call in references.calls:
        for at, arg in pure.items():
            if call.origin is func and call.args[at] is not arg:
                raise _in_definition(
                    func,
                    "All of a function's recursive references to itself must contain the same pure variables in the "
                    f"same places as on the left-hand side, but one lacks {arg.name}. Use an RDom for that dimension.",
                )

    if clash := next((rvar.name for rvar in rvars if rvar.name in func.args), None):
        raise _in_definition(func, f"a Var and an RVar are both named {clash}. Rename one.")
    loops = list(pure.values())
    if domain:
        domain.used = True
        loops += [rvar_node(domain, index) for index in range(len(rvars))]
    _finish(func, Definition(args, values, rvars, predicate, user_line()), references, loops)


def define(func: FuncState, args: tuple[Node, ...], values: tuple[Node, ...]) -> None:
    """Records `func[args] = values`. The first is the pure definition, and each later one is an update."""
    if any(value.op is Op.STRING for value in values):
        raise TypeError(f'Func "{func.name}" cannot hold a string.')
    (define_update if func.types else _define_pure)(func, args, values)


def define_pure_for_update(func: FuncState, args: tuple[Node, ...], initial: Node, operand: Node) -> tuple[Node, ...]:
    """For `func[args] += operand` with no definition yet: make it `initial` everywhere. Returns the full `args`."""
    args = expand_placeholder(args, implicit_count((operand, *args)))
    everywhere = tuple(
        arg if is_pure_var(arg) and arg not in args[:at] else var(generated_name("v")) for at, arg in enumerate(args)
    )
    _define_pure(func, everywhere, (initial,))
    return args


def define_extern(func: FuncState, extern: ExternState, names: Sequence[str], types: tuple[Type, ...]) -> None:
    if func.types:
        raise mistake(f'Func "{func.name}" already has a definition, so it cannot be given an extern one.')
    if not types:
        raise mistake(f'The extern definition of Func "{func.name}" needs at least one type.')
    _check_signature(func, names, types)
    for arg in extern.args:
        if isinstance(arg, Node) and arg.free:
            raise mistake(f'An argument of the extern Func "{func.name}" depends on the variable {min(arg.free)}.')
        if isinstance(arg, FuncState):
            require_defined(arg, "pass")
            arg.allows_updates = False
    func.args, func.types, func.extern, func.where = tuple(names), types, extern, user_line()
    outline = replace(func.function(), extern=ExternDefinition(extern.symbol, ()))
    func.stage_schedules.append(StageState(LoopOrder(outline, 0)))
    changed()

"""The order of the passes."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from farm.compiler.ir.algorithm import Algorithm
from farm.compiler.ir.offload import map_routines
from farm.compiler.ir.printer import format_stmt
from farm.compiler.ir.schedule import Schedule
from farm.compiler.ir.stmt import Stmt, branch
from farm.compiler.lower.arguments.entry import EntryChecks, entry_checks
from farm.compiler.lower.arguments.shapes import applies, with_shapes
from farm.compiler.lower.context import Lowering
from farm.compiler.lower.gpu.kernels import make_kernels
from farm.compiler.lower.gpu.transfers import place_transfers
from farm.compiler.lower.loops.fuse_rows import fuse_stage_rows
from farm.compiler.lower.loops.jam import jam_reductions
from farm.compiler.lower.loops.merge_updates import merge_updates
from farm.compiler.lower.loops.outline import outline_stages
from farm.compiler.lower.loops.partition import partition_loops
from farm.compiler.lower.loops.running_sums import keep_running_sums
from farm.compiler.lower.loops.skip import skip_unused_stages
from farm.compiler.lower.loops.specialise import specialise_branches
from farm.compiler.lower.loops.unroll import unroll_loops
from farm.compiler.lower.loops.unswitch import unswitch_loops
from farm.compiler.lower.nest.build import build_nest
from farm.compiler.lower.nest.tracing import trace_pipeline
from farm.compiler.lower.prepare import prepare
from farm.compiler.lower.routines import make_routines
from farm.compiler.lower.storage.flatten import flatten_storage
from farm.compiler.lower.storage.lookahead import prefetch_next_rows
from farm.compiler.lower.storage.streaming import stream_outputs
from farm.compiler.lower.vector.channels import fuse_channels
from farm.compiler.lower.vector.legalise import choose_vector_loops, legalise_vectors
from farm.compiler.lower.vector.matrices import multiply_matrices
from farm.compiler.lower.vector.narrow import narrow_vectors
from farm.compiler.lower.vector.parity import branch_on_parity, split_by_parity
from farm.compiler.lower.vector.reductions import drop_needless_atomics, keep_partial_results
from farm.compiler.lower.vector.scans import vectorise_scans
from farm.compiler.lower.vector.tables import tabulate_loops
from farm.compiler.lower.vector.widen import widen_vectors
from farm.compiler.lower.verify import Verifier
from farm.compiler.machine import Machine
from farm.compiler.options import Options

PASSES: tuple[Callable[[Stmt, Lowering], Stmt], ...] = (
    keep_running_sums,
    flatten_storage,
    fuse_stage_rows,
    trace_pipeline,
    skip_unused_stages,
    specialise_branches,
    make_kernels,
    make_routines,
    choose_vector_loops,
    drop_needless_atomics,
    keep_partial_results,
    unswitch_loops,
    tabulate_loops,
    partition_loops,
    vectorise_scans,
    branch_on_parity,
    split_by_parity,
    widen_vectors,
    fuse_channels,
    jam_reductions,
    unroll_loops,
    legalise_vectors,
    merge_updates,
    multiply_matrices,
    narrow_vectors,
    stream_outputs,
    prefetch_next_rows,
    place_transfers,
    outline_stages,
)


@dataclass(frozen=True)
class Lowered:
    ctx: Lowering
    entry: EntryChecks
    body: Stmt

    def __str__(self) -> str:
        return format_stmt(self.body)


def _on_dsp(step: Callable[[Stmt, Lowering], Stmt], ctx: Lowering, body: Stmt) -> Stmt:
    return step(body, ctx.on_dsp())


def lower(
    algorithm: Algorithm,
    schedule: Schedule,
    machine: Machine,
    options: Options,
    after_pass: Callable[[str, Stmt], None] = lambda name, nest: None,
) -> Lowered:
    """Runs every pass, and shows `after_pass` the nest that each leaves. With FARM_VERIFY set, each is checked."""
    verifier = Verifier(is_on=bool(os.environ.get("FARM_VERIFY")))
    ctx = prepare(algorithm, schedule, machine, options, verifier.check_definitions)

    def passed(name: str, nest: Stmt) -> Stmt:
        verifier.check_nest(name, nest, ctx)
        after_pass(name, nest)
        return nest

    nest = passed(build_nest.__name__, build_nest(ctx))
    for step in PASSES:
        if machine.dsp:
            nest = map_routines(nest, partial(_on_dsp, step, ctx))
        nest = passed(step.__name__, step(nest, ctx))
    if options.shapes:
        fixed = with_shapes(algorithm, dict(options.shapes))
        special = lower(fixed, schedule, machine, replace(options, shapes=()))
        ctx.recomputed |= special.ctx.recomputed
        nest = branch(applies(ctx, special.ctx), special.body, nest)
    return Lowered(ctx, entry_checks(ctx), nest)

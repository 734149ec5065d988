"""Calls that raise or crash in the wheel, through faults in its bindings. These check their own results."""

import numpy as np


def reduction_domain(hl):
    r = hl.RDom([(0, 3)])
    assert r.domain() is r.domain() is not hl.RDom([(0, 3)]).domain()


def stage_of_a_level(hl):
    f, x = hl.Func(), hl.Var()
    assert (hl.LoopLevel(f, x).stage_index(), hl.LoopLevel(f, x, 2).stage_index()) == (-1, 2)


def parameter_contents(hl):
    image = hl.ImageParam(hl.UInt(8), 2)
    image.dim(1).set_extent(5)
    first, second = image.parameter().buffer_constraints()
    assert (hl.evaluate(first.stride), first.extent.defined(), hl.evaluate(second.extent)) == (1, False, 5)
    assert hl.Param(hl.Int(32), "gain", -7).parameter().scalar() == -7


def module_as_bytes(hl):
    module = hl.lambda_func(hl.Var(), 1).compile_to_module([], "ones", hl.Target("x86-64-linux-no_runtime"))
    contents = bytes(np.asarray(module.compile_to_buffer()))
    assert contents.startswith(b"\x7fELF")
    assert b"ones_argv" in contents


def results_of_an_autoscheduler(hl):
    module, results = hl.Module("empty", hl.get_host_target()), hl.AutoSchedulerResults()
    assert module.get_auto_scheduler_results() is None
    results.autoscheduler_params = hl.AutoschedulerParams("Adams2019", {"parallelism": 4})
    module.set_auto_scheduler_results(results)
    assert module.get_auto_scheduler_results().autoscheduler_params.extra == {"parallelism": "4"}


def generator_by_name(hl):
    @hl.generator("constant")
    class Constant:
        value = hl.GeneratorParam(1)
        out = hl.OutputScalar(hl.Int(32))

        def generate(self):
            self.out[()] = self.value

    out = np.zeros((), np.int32)
    hl.create_callable_from_generator(hl.get_host_target(), "constant", {"value": "6"})(out)
    assert out == 6

"""The half of Halide's API that compiles and runs what the language records."""

from farm.hl.drivers.arguments import Argument, ArgumentEstimates, ArgumentKind
from farm.hl.drivers.autoscheduling import AutoschedulerParams, AutoSchedulerResults, install_dir, load_plugin
from farm.hl.drivers.buffer import Buffer, BufferDimension
from farm.hl.drivers.callable import Callable
from farm.hl.drivers.command_line import main
from farm.hl.drivers.declarations import (
    ArgInfo,
    ArgInfoDirection,
    ArgInfoKind,
    GeneratorParam,
    InputBuffer,
    InputScalar,
    OutputBuffer,
    OutputScalar,
)
from farm.hl.drivers.evaluation import evaluate, evaluate_may_gpu
from farm.hl.drivers.generators import (
    Generator,
    GeneratorContext,
    active_generator_context,
    alias,
    create_callable_from_generator,
    generator,
)
from farm.hl.drivers.module import Module, compile_standalone_runtime, link_modules
from farm.hl.drivers.output_kinds import LinkageType, OutputFileType, StmtOutputFormat
from farm.hl.drivers.pipeline import Pipeline
from farm.hl.drivers.printing import set_print_handler
from farm.hl.drivers.target import (
    Target,
    get_host_target,
    get_jit_target_from_environment,
    get_target_from_environment,
    host_supports_target_device,
    target_feature_for_device_api,
)
from farm.hl.drivers.target_enums import TargetArch, TargetFeature, TargetOS, TargetProcessorTune

__all__ = [
    "ArgInfo",
    "ArgInfoDirection",
    "ArgInfoKind",
    "Argument",
    "ArgumentEstimates",
    "ArgumentKind",
    "AutoSchedulerResults",
    "AutoschedulerParams",
    "Buffer",
    "BufferDimension",
    "Callable",
    "Generator",
    "GeneratorContext",
    "GeneratorParam",
    "InputBuffer",
    "InputScalar",
    "LinkageType",
    "Module",
    "OutputBuffer",
    "OutputFileType",
    "OutputScalar",
    "Pipeline",
    "StmtOutputFormat",
    "Target",
    "TargetArch",
    "TargetFeature",
    "TargetOS",
    "TargetProcessorTune",
    "active_generator_context",
    "alias",
    "compile_standalone_runtime",
    "create_callable_from_generator",
    "evaluate",
    "evaluate_may_gpu",
    "generator",
    "get_host_target",
    "get_jit_target_from_environment",
    "get_target_from_environment",
    "host_supports_target_device",
    "install_dir",
    "link_modules",
    "load_plugin",
    "main",
    "set_print_handler",
    "target_feature_for_device_api",
]

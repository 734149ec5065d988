from farm.conformance import BackendChecks, RunnerChecks


class TestVectors(BackendChecks, RunnerChecks):
    target = "riscv-64-linux-rvv-vector_bits_128"


class TestScalars(BackendChecks, RunnerChecks):
    target = "riscv-64-linux"

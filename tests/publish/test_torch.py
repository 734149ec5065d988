"""A wheel's functions on PyTorch's tensors."""

import warnings
from contextlib import nullcontext

import numpy as np
import pytest

from tests.publish.test_wheel_functions import BLENDED, A, B, script

torch = pytest.importorskip("torch")
TorchDispatchMode = pytest.importorskip("torch.utils._python_dispatch").TorchDispatchMode


def doubles(*shape):
    return torch.rand(shape, dtype=torch.float64, generator=torch.manual_seed(sum(shape))).requires_grad_()


def several_inputs():
    return doubles(6), torch.tensor([3, -2, 0, 3, 9], dtype=torch.int32), doubles(), 4


class Watching(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.seen.append(str(operator))
        return operator(*args, **kwargs or {})


@pytest.mark.parametrize(("module", "context"), [("direct", nullcontext), ("calls", Watching)])
def test_tensors_go_in_and_out_with_no_copy(kernels, monkeypatch, module, context):
    """Where nothing watches, the operator is left out."""
    a, b, out = torch.tensor(A), torch.tensor(B), torch.zeros(6, 7)
    assert (kernels.blend(a, B, 2).numpy() == BLENDED).all() and (
        kernels.blend(a, b, 2, np.zeros_like(A)) == BLENDED
    ).all()
    calls, seen = getattr(kernels._farm, module), []
    natively = calls.call_natively
    monkeypatch.setattr(calls, "call_natively", lambda *given: seen.append(given[1:5]) or natively(*given))
    with context():
        made = kernels.blend(a, b, np.float32(2))
        assert kernels.blend(a, b, 2, out) is out
    assert out._version and torch.equal(out, made) and (made.numpy() == BLENDED).all()
    assert [each.ctypes.data for each in (*seen[0][:2], seen[1][3])] == [each.data_ptr() for each in (a, b, out)]


def test_whatever_watches_calls_sees_the_operator(kernels):
    class Logged(torch.Tensor):
        pass

    class Functions(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            called.append(str(function))
            return function(*args, **kwargs or {})

    def blend(first, second):
        return kernels.blend(first, second, 2)

    a, b, called, name = torch.tensor(A), torch.tensor(B), [], "blend_type_float32"
    blend(a, b)  # loads it
    with Watching() as mode:
        blend(a, b)
    with Functions():
        blend(a, b)
    with torch.autograd.profiler.profile() as profile:
        blend(a, b)
    assert all(name in str(each) for each in (mode.seen, called, [event.name for event in profile.function_events]))
    assert type(blend(a.as_subclass(Logged), b)) is Logged
    assert (torch.vmap(blend)(a[None], b[None]).numpy() == BLENDED).all()
    with warnings.catch_warnings(action="ignore"):
        assert (torch.jit.trace(blend, (b, b))(a, b).numpy() == BLENDED).all()
    assert blend(torch.nn.Parameter(a), b).requires_grad


def test_an_array_as_the_output_of_tensors(kernels):
    negated, out = torch.complex(torch.tensor(A), -torch.tensor(A)).conj().imag, np.zeros_like(A)
    assert negated.is_neg() and (kernels.blend(negated, B, 2, out) == BLENDED).all()
    learnt = torch.nn.Parameter(torch.tensor(A))
    with pytest.raises(TypeError, match="dst must be a tensor, since a requires grad"):
        kernels.blend(learnt, B, 2, out)
    with torch.no_grad():
        assert (kernels.blend(learnt, B, 1, out) == BLENDED / 2).all()


def test_any_layout_and_type(kernels):
    a, b = torch.tensor(A).T.contiguous().T, torch.tensor(B)[:1].expand(6, 7)
    assert (kernels.blend(a, b, 2, torch.zeros(7, 6).T).numpy() == BLENDED / B * B[:1]).all()
    rgb = torch.rand(3, 4, 5)
    assert torch.equal(made := kernels.negate(rgb), -rgb) and made.stride() == (1, 15, 3)
    one = torch.tensor([0, 1, 0], dtype=torch.bfloat16)
    assert kernels.mark(one, 2**64 - 1).tolist() == [0, 16, 0]
    assert kernels.mark(one.requires_grad_(), 0, torch.full((3,), 7.0)).tolist() == [7, 1, 7]
    assert kernels.blend(torch.ones(0, 3), torch.ones(0, 3), 1).shape == (0, 3)


@pytest.mark.parametrize(
    ("change", "kind", "words"),
    [
        ({"src": torch.ones(4)}, TypeError, "src must be a 1-D tensor of float64, not 1-D of float32"),
        ({"weight": doubles(1)}, TypeError, "weight must be a 0-D tensor of float64, not 1-D"),
        ({"src": doubles(4).to("meta")}, TypeError, "src must be on the CPU, not on meta"),
        ({"src": doubles(4).to_sparse()}, TypeError, "src must be a dense tensor"),
        ({"count": torch.tensor(4)}, TypeError, "count must be a int32 number, not a Tensor"),
        ({"count": 4.0}, TypeError, "count must be a int32 number"),
        ({"count": 2**70}, OverflowError, "count is a int32"),
        ({"picked": torch.ones(5)}, TypeError, "picked must be a 1-D tensor of float64"),
        ({"picked": doubles(6).detach()}, RuntimeError, "Input buffer index"),
        ({"shape": (1.5,)}, TypeError, "shape must hold only integers"),
    ],
)
def test_a_mistake_names_its_argument(kernels, change, kind, words):
    with pytest.raises(kind, match=words):
        kernels.several(**dict(zip(("src", "index", "weight", "count"), several_inputs(), strict=True)) | change)


def test_a_shape_is_asked_for(kernels):
    with pytest.raises(TypeError, match="do not decide the shape of dst"):
        kernels.halve(doubles(6))
    with pytest.raises(ValueError, match=r"a.shape\[0\], which is 2"):
        kernels.blend(doubles(2, 3), doubles(3, 3), 1)


def test_gradcheck(kernels):
    check = torch.autograd.gradcheck
    assert check(kernels.blend, (doubles(3, 4), doubles(4, 3).T, 1.5))
    assert check(lambda src: kernels.halve(src, shape=(4,)), (doubles(7),))
    assert check(lambda src: kernels.halve(src, torch.zeros(2, dtype=torch.float64)), (doubles(7),))
    assert check(lambda *inputs: kernels.several(*inputs)[::2], several_inputs())
    assert not torch.autograd.grad(kernels.halve(src := doubles(7), shape=(0,)).sum(), src)[0].any()


def test_a_gradient_takes_numpy_arrays_too(kernels):
    inputs = several_inputs()
    picked, signs, head = kernels.several(*inputs)
    (picked.sum() + head.sum()).backward()
    arrays = [each.detach().numpy() for each in inputs[:3]]
    terms = kernels.several_grad(*arrays, 4, np.ones(5), np.zeros(5, np.float32), np.ones(4))
    np.testing.assert_allclose(sum(terms[::3]), inputs[0].grad)
    assert not signs.requires_grad


def test_opcheck(kernels):
    kernels.register_operators()
    ops = torch.ops.lab_kernels
    torch.library.opcheck(ops.blend_type_float64, (doubles(3, 4), doubles(4, 3).T, 1.5))
    torch.library.opcheck(ops.halve, (doubles(7),), {"shape": (4,)})
    torch.library.opcheck(ops.several, several_inputs())
    torch.library.opcheck(ops.negate, (torch.rand(3, 4, 5),))
    torch.library.opcheck(ops._negate_out, (torch.rand(3, 4, 5), torch.rand(3, 4, 5)))


def test_a_derivative_that_was_not_built_is_refused_and_never_zero(kernels):
    src = doubles(6)
    with torch.no_grad():
        assert not kernels.halve(src, shape=(3,)).requires_grad
    with pytest.raises(RuntimeError, match=r"negate was built with no gradient\. Add `gradient: true`"):
        kernels.negate(torch.rand(3, 2, 2, requires_grad=True)).sum().backward()
    with pytest.raises(RuntimeError, match="halve has no forward-mode derivative"):
        torch.func.jvp(lambda each: kernels.halve(each, shape=(3,)), (src.detach(),), (src.detach(),))
    (first,) = torch.autograd.grad(kernels.halve(src, shape=(3,)).sum(), src, create_graph=True)
    with pytest.raises(RuntimeError, match="halve has no double backward"):
        first.sum().backward()


def test_one_graph_serves_every_size_though_it_holds_the_first_call(kernels):
    text = """
import torch
from torch._dynamo.testing import CompileCounterWithBackend

def model(a, count):
    mixed, out = lab.blend(a.sin(), a, 0.5), torch.empty(3, *a.shape)
    lab.negate(mixed.detach().float().expand(3, *a.shape), out)
    picked, _, head = lab.several(mixed[0], torch.arange(a.shape[0], dtype=torch.int32), a[0, 0], count)
    return lab.halve(mixed[1], shape=(a.shape[1] // 2,)).sum() + picked.sum() * head.sum() + out.sum()

counter = CompileCounterWithBackend('aot_eager')
compiled = torch.compile(model, fullgraph=True, dynamic=True, backend=counter)
for rows, columns, count in ((4, 6, 2), (5, 9, 7), (7, 12, 3)):
    a = torch.rand(rows, columns, dtype=torch.float64, requires_grad=True)
    results = [(value := each(a, count), *torch.autograd.grad(value, a)) for each in (compiled, model)]
    torch.testing.assert_close(*results)
print(counter.frame_count)
"""
    assert script(kernels, text) == ["1"]

// Both pipelines double a two-dimensional int32 buffer.
#include <cassert>
#include <cstdio>

#include "HalideBuffer.h"
#include "HalideRuntimeCuda.h"
#include "HalideRuntimeOpenCL.h"
#include "on_cpu.h"
#include "on_gpu.h"

int main() {
    Halide::Runtime::Buffer<int> in(10, 6), out(10, 6), last(10, 6);
    in.for_each_element([&](int x, int y) { in(x, y) = x + 10 * y; });
    assert(!in.copy_to_device(INTERFACE()) && !on_gpu(in, out) && out.device_dirty());
    {
        auto part = out.cropped(0, 3, 4), row = out.sliced(1, 2);
        assert(!part.copy_to_host() && part(4, 5) == 108 && !row.copy_to_host() && row(9) == 58);
    }
    assert(!out.copy_to_host() && !on_cpu(out, last) && last(9, 5) == 4 * 59);
    std::puts("done");
}

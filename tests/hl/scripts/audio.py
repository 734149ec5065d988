"""A recursive filter run both ways over a signal, then resampled, with statistics as further outputs."""

import halide as hl
import numpy as np

samples = (np.sin(np.arange(2 * 300).reshape(2, 300) ** 1.25 / 9) * 20000).astype(np.int16)
signal, n, channel = hl.Buffer(samples), hl.Var("n"), hl.Var("channel")
decay = hl.Param(hl.Float(64), "decay")
later = hl.RDom([(1, signal.width() - 1)])
earlier = signal.width() - 1 - later

smooth = hl.Func("smooth")
smooth[n, channel] = hl.f64(hl.BoundaryConditions.constant_exterior(signal, 0)[n, channel])
smooth[later, channel] = hl.lerp(smooth[later, channel], smooth[later - 1, channel], decay)
smooth[earlier, channel] = hl.lerp(smooth[earlier, channel], smooth[earlier + 1, channel], decay)

position = hl.f64(n) * 3 / 4
left = hl.clamp(hl.i32(hl.floor(position)), 0, 298)
resampled = hl.Func("resampled")
resampled[n, channel] = hl.i16_sat(hl.lerp(smooth[left, channel], smooth[left + 1, channel], hl.fract(position)))

everywhere, peak, energy = hl.RDom([(0, 390)]), hl.Func("peak"), hl.Func("energy")
peak[channel] = hl.argmax(hl.abs(resampled[everywhere, channel]))
energy[channel] = hl.sum(hl.i64(resampled[everywhere, channel]) ** 2)
smooth.compute_root().parallel(channel)
for update in range(2):
    smooth.update(update).parallel(channel)
resampled.compute_root().vectorize(n, 8)

pipeline = hl.Pipeline([peak, energy])
for decay_value in (0.25, 0.875):
    decay.set(decay_value)
    print([np.asarray(each).tolist() for each in pipeline.realize([2])])
    print(np.asarray(resampled.realize([400, 2]))[:, ::57])

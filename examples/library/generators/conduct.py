import halide as hl


@hl.generator()
class conduct:
    """Let heat flow for one step of time between neighbouring cells. None leaves through the edges."""

    type = hl.GeneratorParam(hl.Float(32))

    def configure(self):
        self.add_input("heat", hl.InputBuffer(self.type, 2))
        self.add_input("conductivity", hl.InputBuffer(self.type, 2))
        self.add_input("step", hl.InputScalar(self.type))
        self.add_output("later", hl.OutputBuffer(self.type, 2))

    def generate(self):
        x, y = hl.vars("x y")
        heat, conductivity = (hl.BoundaryConditions.repeat_edge(each) for each in (self.heat, self.conductivity))
        flows = [
            (conductivity[x, y] + conductivity[x + dx, y + dy]) * (heat[x + dx, y + dy] - heat[x, y])
            for dx, dy in ((1, 0), (-1, 0), (0, 1), (0, -1))
        ]
        self.later[x, y] = heat[x, y] + self.step / 2 * sum(flows[1:], flows[0])

        for buffer in (self.heat, self.conductivity, self.later):
            buffer.set_estimates([(0, 1024), (0, 1024)])
        self.step.set_estimate(0.2)

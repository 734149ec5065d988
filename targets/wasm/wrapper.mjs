const IS_NODE = typeof process === "object" && Boolean(process.versions?.node);
const WORKER_STACK = 1 << 20;
const BUFFER_BYTES = 40; // of a halide_buffer_t
const BAND_BYTES = 1 << 16; // of an ImageData, which stay in the cache while they are rearranged
// Through a variable, so that a bundler for browsers leaves Node's modules alone.
const fromNode = (name) => import(/* @vite-ignore */ /* webpackIgnore: true */ `node:${name}`);

export class PipelineError extends Error {
  constructor(message, code) {
    super(message);
    this.name = "PipelineError";
    this.code = code;
  }
}

function ownModule() {
  const text = atob(MODULE);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return bytes;
}

async function compile(source) {
  if (source instanceof WebAssembly.Module) return source;
  if (typeof source !== "string" && !(source instanceof URL)) return WebAssembly.compile(source);
  if (IS_NODE && !/^https?:/.test(source)) {
    const { readFile } = await fromNode("fs/promises");
    return WebAssembly.compile(await readFile(/^file:/.test(source) ? new URL(source) : source));
  }
  const response = await fetch(source);
  if (!response.ok) throw new Error(`Cannot fetch ${source}: ${response.status}. Check the wasm option.`);
  return WebAssembly.compile(await response.arrayBuffer());
}

// All that a worker does. It is text because a bundler would rewrite a function.
const SERVE = `(port, { module, memory, stack, seat }) => {
  const { exports } = new WebAssembly.Instance(module, { env: { memory } });
  exports.__stack_pointer.value = stack;
  port.postMessage("ready");
  exports.farm_serve(seat);
}`;

// Gives the worker once it is ready, or null if the page may not start one.
async function startWorker(task) {
  if (IS_NODE) {
    const { Worker } = await fromNode("worker_threads");
    const source = `import("node:worker_threads").then((t) => (${SERVE})(t.parentPort, t.workerData))`;
    const worker = new Worker(source, { eval: true, workerData: task });
    await new Promise((ready, failed) => worker.once("message", ready).once("error", failed));
    worker.unref();
    return worker;
  }
  const script = new Blob([`onmessage = (event) => (${SERVE})(self, event.data)`], { type: "text/javascript" });
  const address = URL.createObjectURL(script);
  return new Promise((resolve) => {
    const worker = new Worker(address);
    worker.onmessage = () => resolve(worker);
    worker.onerror = () => resolve(null);
    worker.postMessage(task);
  })
    .catch(() => null)
    .finally(() => URL.revokeObjectURL(address));
}

async function threadCount(asked, module) {
  if (asked !== undefined && !(Number.isInteger(asked) && asked > 0)) throw new RangeError("threads must be 1 or more.");
  const callsOut = WebAssembly.Module.imports(module).some(({ kind }) => kind === "function");
  if (!PIPELINE.sharedPages || callsOut || !(IS_NODE || globalThis.crossOriginIsolated)) return 1;
  return Math.min(256, asked ?? (IS_NODE ? (await fromNode("os")).availableParallelism() : navigator.hardwareConcurrency));
}

// Strides that the generator fixes are kept, and each other dimension lies outside all before it.
function denseStrides(parameter, shape) {
  let span = Math.max(1, ...shape.map((extent, d) => extent * (parameter.strides[d] ?? 0)));
  return shape.map((extent, d) => {
    if (parameter.strides[d] !== null) return parameter.strides[d];
    const stride = span;
    span *= extent;
    return stride;
  });
}

const reach = (shape, strides) => (shape.includes(0) ? 0 : shape.reduce((n, extent, d) => n + (extent - 1) * strides[d], 1));
const kindOf = (data) => data?.[Symbol.toStringTag]?.replace("Clamped", "");

// Unless each dimension steps over all those with smaller strides.
function overlaps(shape, strides) {
  let span = 1;
  for (const d of [...shape.keys()].sort((a, b) => strides[a] - strides[b])) {
    if (shape[d] > 1 && strides[d] < span) return !shape.includes(0);
    span += strides[d] * (shape[d] - 1);
  }
  return false;
}

// Calls `visit` with the offset and length of each run of neighbouring elements.
function eachRun(shape, strides, visit) {
  const order = [...shape.keys()].sort((a, b) => strides[a] - strides[b]);
  let run = 1;
  while (strides[order[0]] === run) run *= shape[order.shift()];
  const walk = (level, at) => {
    if (level < 0) return visit(at, run);
    for (let i = 0; i < shape[order[level]]; i++) walk(level - 1, at + i * strides[order[level]]);
  };
  if (!shape.includes(0)) walk(order.length - 1, 0);
}

function defaultStrides(parameter, shape, refuse) {
  const strides = denseStrides(parameter, shape);
  if (strides.some((stride) => stride < 0)) refuse("has a negative stride, which JavaScript cannot pass");
  if (overlaps(shape, strides)) {
    refuse(`cannot have the shape [${shape}]: the pipeline fixes its strides at [${strides}], so its elements would overlap`);
  }
  return strides;
}

const defaultMins = (parameter) => parameter.mins.map((min) => (Array.isArray(min) ? 0 : min));

function areWhole(list, length, least) {
  return Array.isArray(list) && list.length === length && list.every((n) => n === (n | 0) && n >= least);
}

// How a buffer argument lies in the module's memory, and how it gets there and back.
function tensorPlan(parameter, value, refuse) {
  const rank = parameter.strides.length;
  const tensor = ArrayBuffer.isView(value) && rank <= 1 ? { data: value, shape: rank ? [value.length] : [] } : value;
  const { data, shape, mins = defaultMins(parameter) } = tensor ?? {};
  if (kindOf(data) !== parameter.array || !areWhole(shape, rank, 0)) {
    refuse(`must be { data: ${parameter.array}, shape: ${rank} extents }${parameter.pixels ? " or an ImageData" : ""}`);
  }
  const strides = tensor.strides ?? defaultStrides(parameter, shape, refuse);
  if (!areWhole(strides, rank, 0)) refuse(`needs ${rank} strides, none negative`);
  if (!areWhole(mins, rank, -Infinity)) refuse(`needs ${rank} whole mins`);
  const length = reach(shape, strides);
  if (data.length < length) refuse(`holds ${data.length} elements, and its shape needs ${length}`);
  if (parameter.isOutput && overlaps(shape, strides)) refuse("is an output, and its strides make its elements overlap");
  const runs = (visit) => eachRun(shape, strides, visit);
  const put = (array) => array.set(data.subarray(0, length));
  // What lies between an output's elements may be another output's, so it is left alone.
  const take = (array) => runs((at, run) => (run === 1 ? (data[at] = array[at]) : data.set(array.subarray(at, at + run), at)));
  return { data, runs, shape, strides, mins, length, put, take };
}

function pixelsPlan(parameter, { data, width, height }, refuse) {
  if (!parameter.pixels) refuse(`cannot be an ImageData. Pass { data: ${parameter.array}, shape }`);
  if (kindOf(data) !== "Uint8Array" || !areWhole([width, height], 2, 0) || data.length !== 4 * width * height) {
    refuse("must hold four bytes for each pixel");
  }
  const { dimension, channels } = parameter.pixels;
  const shape = [width, height];
  if (dimension !== null) shape.splice(dimension, 0, channels);
  const strides = defaultStrides(parameter, shape, refuse);
  const runs = (visit) => visit(0, data.length);
  const layout = { data, runs, shape, strides, mins: defaultMins(parameter), length: reach(shape, strides) };
  const [across, down] = strides.filter((_, d) => d !== dimension);
  const apart = strides[dimension] ?? 0;
  const size = globalThis[parameter.array].BYTES_PER_ELEMENT;
  const isPacked = parameter.array === "Uint32Array" || (size === 1 && channels === 4 && apart === 1);
  if (isPacked && across * size === 4 && down * size === 4 * width) {
    const bytes = (array) => new Uint8Array(array.buffer, array.byteOffset, data.length);
    return { ...layout, put: (array) => bytes(array).set(data), take: (array) => data.set(bytes(array)) };
  }
  if (parameter.array === "Uint32Array") refuse("has strides that an ImageData cannot have");
  // The module rearranges them, a band of rows at a time, by way of a copy in its own memory.
  const rows = Math.max(1, Math.floor(BAND_BYTES / (4 * width || 1)));
  const eachBand = (move) => (array, { exports, memory }, allocate) => {
    const host = array.byteOffset;
    const [pixels, fields] = [allocate(4 * width * rows + 1), allocate(28)];
    for (let y = 0; y < height; y += rows) {
      const count = Math.min(rows, height - y);
      new Int32Array(memory.buffer, fields).set([width, count, channels, across, down, apart, size === 4]);
      const theirs = data.subarray(4 * width * y, 4 * width * (y + count));
      move(exports, new Uint8Array(memory.buffer, pixels, theirs.length), theirs, [pixels, host + y * down * size, fields]);
    }
  };
  const put = eachBand((exports, copy, theirs, where) => (copy.set(theirs), exports.farm_from_pixels(...where)));
  const take = eachBand((exports, copy, theirs, where) => (exports.farm_to_pixels(...where), theirs.set(copy)));
  return { ...layout, put, take };
}

// A scalar in a typed array, which would wrap a number that does not fit, in silence.
function scalarOf(parameter, value, refuse) {
  const Typed = globalThis[parameter.array];
  const isFloat = parameter.array.startsWith("Float");
  const isBig = parameter.array.startsWith("Big");
  if (parameter.isBool ? typeof value !== "boolean" : !["number", "bigint"].includes(typeof value)) {
    refuse(`must be a ${parameter.isBool ? "boolean" : "number"}`);
  }
  if (!isFloat && !Number.isInteger(Number(value))) refuse("must be a whole number");
  const wanted = isBig ? BigInt(value) : Number(value);
  const stored = Typed.of(wanted);
  if (!isFloat && stored[0] !== wanted) refuse(`does not fit ${parameter.array.replace(/Big|Array/g, "").toLowerCase()}`);
  return stored;
}

const refusal = (parameter) => (reason) => {
  throw new TypeError(`${PIPELINE.name}: ${parameter.name} ${reason}.`);
};

function planOf(parameter, value) {
  if (!parameter.strides) return { scalar: scalarOf(parameter, value, refusal(parameter)) };
  const isImage = value?.width !== undefined && value.shape === undefined;
  return (isImage ? pixelsPlan : tensorPlan)(parameter, value, refusal(parameter));
}

// A new output, or undefined while its shape waits on that of another.
function madeOutput(parameter, plans) {
  const { parameters } = PIPELINE;
  const unknown = () => refusal(parameter)("must be passed, since the other arguments do not decide its shape");
  const leaf = (field, at, d) => (field === "scalar" ? plans[at].scalar[0] : plans[at]?.[field === "extent" ? "shape" : `${field}s`][d]);
  const extentOf = (length, d) => {
    const sizes = (length ?? unknown()).sizes.map((size) => Number(evaluate(size, leaf)));
    if (sizes.includes(NaN)) return NaN;
    if (new Set(sizes).size > 1) refusal(parameter)(`must be passed, since its inputs disagree in dimension ${d}: ${sizes.join(" and ")}`);
    return sizes[0] > length.above ? sizes[0] : unknown();
  };
  const sibling = plans.find((plan, at) => plan && parameters[at].func === parameter.func);
  if (!sibling && plans.some((plan, at) => plan?.mins?.some((min, d) => min !== defaultMins(parameters[at])[d]))) unknown();
  const shape = sibling ? [...sibling.shape] : parameter.lengths.map(extentOf);
  const mins = sibling ? [...sibling.mins] : parameter.mins.map((min) => Number(evaluate(min, leaf)));
  if ([...shape, ...mins].includes(NaN)) return undefined;
  const strides = defaultStrides(parameter, shape, refusal(parameter));
  return { data: new globalThis[parameter.array](reach(shape, strides)), shape, strides, mins };
}

// Fills in the outputs that are null, and gives each argument's plan.
function plansFor(values) {
  const { parameters } = PIPELINE;
  const plans = parameters.map((parameter, at) => (parameter.isOutput && values[at] === null ? null : planOf(parameter, values[at])));
  requireApart(plans);
  while (plans.includes(null)) {
    const at = plans.findIndex((plan, at) => !plan && (values[at] = madeOutput(parameters[at], plans)));
    if (at < 0) refusal(parameters[plans.indexOf(null)])("must be passed, since its shape depends on another output's");
    plans[at] = planOf(parameters[at], values[at]);
  }
  return plans;
}

function requireApart(plans) {
  const outputs = [...plans.keys()].filter((at) => plans[at] && PIPELINE.parameters[at].isOutput);
  for (const memory of new Set(outputs.map((at) => plans[at].data.buffer))) {
    const sharing = outputs.filter((at) => plans[at].data.buffer === memory);
    if (sharing.length === 1) continue;
    const isTaken = new Uint8Array(memory.byteLength);
    for (const at of sharing) {
      const { byteOffset, BYTES_PER_ELEMENT: size } = plans[at].data;
      plans[at].runs((first, run) => {
        for (let byte = byteOffset + first * size, end = byte + run * size; byte < end; byte++)
          if (isTaken[byte]++) refusal(PIPELINE.parameters[at])("shares memory with another output");
      });
    }
  }
}

// Copies an argument into the module's memory. Gives its slot of argv, and what copies an output back.
function place(parameter, { scalar, shape, strides, mins, length, put, take }, instance, allocate) {
  const { memory } = instance;
  if (scalar) {
    const slot = allocate(8);
    new Uint8Array(memory.buffer).set(new Uint8Array(scalar.buffer), slot);
    return { slot };
  }
  const Typed = globalThis[parameter.array];
  const block = allocate(length * Typed.BYTES_PER_ELEMENT + parameter.alignment);
  const host = Math.ceil(block / parameter.alignment) * parameter.alignment;
  const slot = allocate(BUFFER_BYTES + 16 * shape.length);
  const [code, bits] = parameter.type;
  const fields = [0, 0, 0, host, 0, 0, code | (bits << 8) | (1 << 16), shape.length, slot + BUFFER_BYTES, 0];
  fields.push(...shape.flatMap((extent, d) => [mins[d], extent, strides[d], 0]));
  new Int32Array(memory.buffer, slot).set(fields);
  // Growing the memory detaches every view of it, so each is made when it is needed.
  const view = () => new Typed(memory.buffer, host, length);
  if (!parameter.isOutput || PIPELINE.keepsOutputs) put(view(), instance, allocate);
  return { slot, finish: parameter.isOutput ? () => take(view(), instance, allocate) : undefined };
}

function textAt(memory, address) {
  const bytes = new Uint8Array(memory.buffer, address >>> 0);
  return new TextDecoder().decode(bytes.slice(0, bytes.indexOf(0)));
}

function call(instance, values) {
  const { exports, memory, print } = instance;
  const { name, parameters } = PIPELINE;
  if (values.length !== parameters.length) {
    throw new TypeError(`${name} takes ${parameters.map((p) => p.name).join(", ")}, and got ${values.length} arguments.`);
  }
  const plans = plansFor(values);
  const blocks = [];
  const allocate = (bytes) => {
    const block = bytes < 2 ** 31 ? exports.malloc(bytes) >>> 0 : 0;
    if (!block) throw new PipelineError(`${name}: the arguments do not fit in the module's memory.`, -11);
    blocks.push(block);
    return block;
  };
  try {
    const context = PIPELINE.userContext ? [place(null, { scalar: new BigUint64Array(1) }, instance, allocate)] : [];
    const placed = [...context, ...parameters.map((parameter, i) => place(parameter, plans[i], instance, allocate))];
    const argv = allocate(4 * placed.length);
    new Uint32Array(memory.buffer, argv).set(placed.map(({ slot }) => slot));
    const code = exports[PIPELINE.entry](argv);
    const printed = textAt(memory, exports.farm_take_printed());
    if (printed) print(printed);
    if (code) throw new PipelineError(`${name}: ${textAt(memory, exports.farm_take_error()).trim()}`, code);
    for (const { finish } of placed) finish?.();
    const outputs = values.filter((_, at) => parameters[at].isOutput);
    return outputs.length === 1 ? outputs[0] : outputs;
  } finally {
    for (const block of blocks) exports.free(block);
  }
}

export async function load({ wasm, threads, imports, print = (text) => console.log(text.trimEnd()) } = {}) {
  const module = await compile(wasm ?? ownModule());
  const shared = PIPELINE.sharedPages && new WebAssembly.Memory({ ...PIPELINE.sharedPages, shared: true });
  const { exports } = await WebAssembly.instantiate(module, { env: { ...imports, memory: shared } });
  const memory = shared ?? exports.memory;
  const starting = Array.from({ length: (await threadCount(threads, module)) - 1 }, (_, seat) => {
    const stack = exports.malloc(WORKER_STACK) >>> 0;
    return stack ? startWorker({ module, memory, seat, stack: stack + WORKER_STACK }) : null;
  });
  let workers = (await Promise.all(starting)).filter(Boolean);
  exports.halide_set_num_threads?.(workers.length + 1);
  const pipeline = (...values) => {
    if (!workers) throw new Error(`${PIPELINE.name} has been closed.`);
    return call({ exports, memory, print }, values);
  };
  const close = () => {
    for (const worker of workers ?? []) worker.terminate();
    workers = null;
  };
  return Object.assign(pipeline, { threads: workers.length + 1, exports, memory, close });
}

export default load;

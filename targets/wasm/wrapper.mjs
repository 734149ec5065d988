const IS_NODE = typeof process === "object" && Boolean(process.versions?.node);
const WORKER_STACK = 1 << 20;
const BUFFER_BYTES = 40; // of a halide_buffer_t
// Through a variable, so that a bundler for browsers leaves Node's modules alone.
const fromNode = (name) => import(/* @vite-ignore */ /* webpackIgnore: true */ `node:${name}`);

export class PipelineError extends Error {
  constructor(message, code) {
    super(message);
    this.name = "PipelineError";
    this.code = code;
  }
}

async function compile(source) {
  if (source instanceof WebAssembly.Module) return source;
  if (typeof source !== "string" && !(source instanceof URL)) return WebAssembly.compile(source);
  if (IS_NODE && !/^https?:/.test(source)) {
    const { readFile } = await fromNode("fs/promises");
    return WebAssembly.compile(await readFile(/^file:/.test(source) ? new URL(source) : source));
  }
  const response = await fetch(source);
  if (!response.ok) throw new Error(`Cannot fetch ${source}: ${response.status}. Pass its address as the wasm option.`);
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

function areWhole(list, length, least) {
  return Array.isArray(list) && list.length === length && list.every((n) => n === (n | 0) && n >= least);
}

// How a buffer argument lies in the module's memory, and how it gets there and back.
function tensorPlan(parameter, value, refuse) {
  const rank = parameter.strides.length;
  const tensor = ArrayBuffer.isView(value) && rank <= 1 ? { data: value, shape: rank ? [value.length] : [] } : value;
  const { data, shape, mins = Array(rank).fill(0) } = tensor ?? {};
  if (kindOf(data) !== parameter.array || !areWhole(shape, rank, 0)) {
    refuse(`must be { data: ${parameter.array}, shape: ${rank} extents }${parameter.pixels ? " or an ImageData" : ""}`);
  }
  const strides = tensor.strides ?? denseStrides(parameter, shape);
  if (!areWhole(strides, rank, 0)) refuse(`needs ${rank} strides, none negative`);
  if (!areWhole(mins, rank, -Infinity)) refuse(`needs ${rank} whole mins`);
  const length = reach(shape, strides);
  if (data.length < length) refuse(`holds ${data.length} elements, and its shape needs ${length}`);
  // What lies between an output's elements must come back as it was.
  const isRead = !parameter.isOutput || length !== shape.reduce((n, extent) => n * extent, 1);
  const put = (array) => isRead && array.set(data.subarray(0, length));
  return { shape, strides, mins, length, put, take: (array) => data.set(array) };
}

function pixelsPlan(parameter, { data, width, height }, refuse) {
  if (!parameter.pixels) refuse(`cannot be an ImageData. Pass { data: ${parameter.array}, shape }`);
  if (kindOf(data) !== "Uint8Array" || !areWhole([width, height], 2, 0) || data.length !== 4 * width * height) {
    refuse("must hold four bytes for each pixel");
  }
  const { dimension, channels } = parameter.pixels;
  const shape = [width, height];
  if (dimension !== null) shape.splice(dimension, 0, channels);
  const strides = denseStrides(parameter, shape);
  const layout = { shape, strides, mins: shape.map(() => 0), length: reach(shape, strides) };
  const [across, down] = strides.filter((_, d) => d !== dimension);
  const apart = strides[dimension] ?? 0;
  const size = globalThis[parameter.array].BYTES_PER_ELEMENT;
  const isPacked = parameter.array === "Uint32Array" || (size === 1 && channels === 4 && apart === 1);
  if (isPacked && across * size === 4 && down * size === 4 * width) {
    const bytes = (array) => new Uint8Array(array.buffer, array.byteOffset, data.length);
    return { ...layout, put: (array) => bytes(array).set(data), take: (array) => data.set(bytes(array)) };
  }
  if (parameter.array === "Uint32Array") refuse("has strides that an ImageData cannot have");
  const white = size === 1 ? 1 : 255; // floats run from 0 to 1
  const put = (array) => {
    for (let c = 0; c < channels && !parameter.isOutput; c++)
      for (let y = 0, at = c; y < height; y++)
        for (let x = 0, to = c * apart + y * down; x < width; x++, at += 4, to += across) array[to] = data[at] / white;
  };
  // One channel is grey, and with fewer than four the pixels are opaque.
  const take = (array) => {
    const clamped = new Uint8ClampedArray(data.buffer, data.byteOffset, data.length);
    for (let c = 0; c < 4; c++) {
      const source = channels === 1 && c < 3 ? 0 : c;
      for (let y = 0, at = c; y < height; y++)
        for (let x = 0, from = source * apart + y * down; x < width; x++, at += 4, from += across)
          clamped[at] = source < channels ? array[from] * white : c === 3 ? 255 : 0;
    }
  };
  return { ...layout, put, take };
}

// The bytes of a scalar. A typed array would wrap a number that does not fit, in silence.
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
  return new Uint8Array(stored.buffer);
}

// Copies an argument into the module's memory. Gives its slot of argv, and what copies an output back.
function place(parameter, value, memory, allocate) {
  const refuse = (reason) => {
    throw new TypeError(`${PIPELINE.name}: ${parameter.name} ${reason}.`);
  };
  if (!parameter.strides) {
    const bytes = scalarOf(parameter, value, refuse);
    const slot = allocate(8);
    new Uint8Array(memory.buffer).set(bytes, slot);
    return { slot };
  }
  const isImage = value?.width !== undefined && value.shape === undefined;
  const { shape, strides, mins, length, put, take } = (isImage ? pixelsPlan : tensorPlan)(parameter, value, refuse);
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
  put(view());
  return { slot, finish: parameter.isOutput ? () => take(view()) : undefined };
}

function textAt(memory, address) {
  const bytes = new Uint8Array(memory.buffer, address >>> 0);
  return new TextDecoder().decode(bytes.slice(0, bytes.indexOf(0)));
}

function call({ exports, memory, print }, values) {
  const { name, parameters } = PIPELINE;
  if (values.length !== parameters.length) {
    throw new TypeError(`${name} takes ${parameters.map((p) => p.name).join(", ")}, and got ${values.length} arguments.`);
  }
  const blocks = [];
  const allocate = (bytes) => {
    const block = bytes < 2 ** 31 ? exports.malloc(bytes) >>> 0 : 0;
    if (!block) throw new PipelineError(`${name}: the arguments do not fit in the module's memory.`, -11);
    blocks.push(block);
    return block;
  };
  try {
    const context = PIPELINE.userContext ? [place({ array: "BigUint64Array" }, 0, memory, allocate)] : [];
    const placed = [...context, ...parameters.map((parameter, i) => place(parameter, values[i], memory, allocate))];
    const argv = allocate(4 * placed.length);
    new Uint32Array(memory.buffer, argv).set(placed.map(({ slot }) => slot));
    const code = exports[`${name}_argv`](argv);
    const printed = textAt(memory, exports.farm_take_printed());
    if (printed) print(printed);
    if (code) throw new PipelineError(`${name}: ${textAt(memory, exports.farm_take_error()).trim()}`, code);
    for (const { finish } of placed) finish?.();
  } finally {
    for (const block of blocks) exports.free(block);
  }
}

export async function load({ wasm, threads, imports, print = (text) => console.log(text.trimEnd()) } = {}) {
  const module = await compile(wasm ?? besideThisFile());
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
    call({ exports, memory, print }, values);
  };
  const close = () => {
    for (const worker of workers ?? []) worker.terminate();
    workers = null;
  };
  return Object.assign(pipeline, { threads: workers.length + 1, exports, memory, close });
}

export default load;

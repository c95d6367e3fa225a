// Runs graphs in onnxruntime-web for node.py: node server.cjs PACKAGE_FOLDER THREADS
// A message is JSON, and then the bytes of the tensors that it lists. A request starts with the
// length of its JSON, and a reply is a marked line.
const fs = require("node:fs");
const { createRequire } = require("node:module");
const { Worker } = require("node:worker_threads");

const [folder, threads] = process.argv.slice(2);
const ort = createRequire(`${folder}/package.json`)("onnxruntime-web");
ort.env.wasm.numThreads = Number(threads);

const MARK = "\nzoo:"; // Whatever else is printed is no reply.
const CHUNK = 2 ** 28;
const ARRAYS = {
  float16: globalThis.Float16Array ?? Uint16Array,
  float32: Float32Array,
  float64: Float64Array,
  int8: Int8Array,
  int16: Int16Array,
  int32: Int32Array,
  int64: BigInt64Array,
  uint16: Uint16Array,
  uint32: Uint32Array,
  uint64: BigUint64Array,
};
const sessions = new Map();

// A graph that never ends blocks this thread, so another one watches for the parent's death.
const WATCH = `setInterval(() => {
  if (process.ppid !== ${process.ppid}) process.kill(process.pid, "SIGKILL");
}, 500)`;
new Worker(WATCH, { eval: true }).unref();

function read(descriptor, size) {
  const bytes = new Uint8Array(size);
  for (let done = 0; done < size; ) {
    const count = fs.readSync(descriptor, bytes, done, Math.min(size - done, CHUNK), null);
    if (count === 0) process.exit(0);
    done += count;
  }
  return bytes;
}

// Node's own readFile stops at 2 GB, which is less than a browser takes.
function readFile(path) {
  const descriptor = fs.openSync(path);
  try {
    return read(descriptor, fs.fstatSync(descriptor).size);
  } finally {
    fs.closeSync(descriptor);
  }
}

function receive() {
  const size = new DataView(read(0, 4).buffer).getUint32(0, true);
  const request = JSON.parse(new TextDecoder().decode(read(0, size)));
  for (const each of request.tensors) each.bytes = read(0, each.size);
  return request;
}

async function send({ tensors = [], ...reply }) {
  const listed = tensors.map(({ bytes, ...each }) => ({ ...each, size: bytes.length }));
  const line = `${MARK}${JSON.stringify({ ...reply, tensors: listed })}\n`;
  for (const part of [line, ...tensors.map((each) => each.bytes)]) {
    await new Promise((done) => process.stdout.write(part, done));
  }
}

function toTensor({ type, dims, texts, bytes }) {
  return new ort.Tensor(type, texts ?? new (ARRAYS[type] ?? Uint8Array)(bytes.buffer), dims);
}

function fromTensor(name, { type, dims, data }) {
  if (type === "string") return { name, type, dims, texts: data, bytes: new Uint8Array() };
  return { name, type, dims, bytes: new Uint8Array(data.buffer, data.byteOffset, data.byteLength) };
}

const verbs = {
  async load({ id, model, sidecars }) {
    const session = await ort.InferenceSession.create(readFile(model), {
      executionProviders: ["wasm"],
      externalData: sidecars.map(([path, file]) => ({ path, data: readFile(file) })),
      logSeverityLevel: 4,
    });
    sessions.set(id, session);
    return {};
  },
  async run({ id, tensors }) {
    const feeds = Object.fromEntries(tensors.map((each) => [each.name, toTensor(each)]));
    const results = await sessions.get(id).run(feeds);
    return { tensors: Object.entries(results).map((each) => fromTensor(...each)) };
  },
  async close({ id }) {
    await sessions.get(id).release();
    sessions.delete(id);
    return { memory: process.memoryUsage.rss() };
  },
};

function failure(error) {
  const message = error instanceof Error ? error.message : `it threw ${error}`;
  // A trap or an uncaught C++ exception leaves the module's memory in any state.
  const trapped = error instanceof WebAssembly.RuntimeError || !(error instanceof Error);
  return { error: message, trapped };
}

(async () => {
  for (;;) {
    const request = receive();
    await send(await verbs[request.verb](request).catch(failure));
  }
})();

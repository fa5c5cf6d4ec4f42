// Buffers that one thread allocates and another frees.
const {Worker, isMainThread, parentPort, workerData} = require("worker_threads");
const zlib = require("zlib");

if (isMainThread) {
  const results = [1, 2, 3, 4].map(seed => new Promise(resolve => {
    const hash = require("crypto").createHash("sha256");
    new Worker(__filename, {workerData: seed})
      .on("message", bytes => hash.update(bytes))
      .on("exit", () => resolve(hash.digest("hex")));
  }));
  Promise.all(results).then(sums => console.log(sums, `${require("child_process").execSync("echo child")}`));
} else {
  for (let i = 1; i < 40; ++i) {
    const bytes = new Uint8Array(zlib.inflateSync(zlib.deflateSync(Buffer.alloc(i ** 4 * workerData, i), {level: 1})));
    parentPort.postMessage(bytes, [bytes.buffer]);
  }
}

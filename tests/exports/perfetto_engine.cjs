// Hosts Perfetto's trace processor, which is built for a web worker. Standard input and output carry its RPC stream.
const fs = require("fs");
const path = require("path");
const vm = require("vm");

const read = (name) => fs.readFileSync(path.join(process.argv[2], path.basename(name)));
const worker = {
  console: { log: console.error, warn: console.error, error: console.error },
  crypto: require("crypto").webcrypto,
  location: { href: "worker:/" },
  WorkerGlobalScope: class {},
  XMLHttpRequest: class {
    open(_, name) {
      this.response = read(name);
    }
    send() {}
  },
  ...{ Uint8Array, TextDecoder, TextEncoder, performance, setTimeout, clearTimeout },
};
worker.self = worker;
vm.runInNewContext(read("engine_bundle.js").toString(), worker);

// It finishes starting in a promise's callback, and so before any input is delivered.
const port = { postMessage: (bytes) => process.stdout.write(bytes) };
worker.onmessage({ data: port });
process.stdin.on("data", (bytes) => port.onmessage({ data: bytes }));

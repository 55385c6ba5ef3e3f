// Requests and replies are the messages of explainer.proto, as plain objects with camelCase names.

import { fileURLToPath } from "node:url";
import grpc from "@grpc/grpc-js";
import protoLoader from "@grpc/proto-loader";

const PROTO = fileURLToPath(new URL("../../proto/igserve/v1/explainer.proto", import.meta.url));
const { ExplainerService } = grpc.loadPackageDefinition(protoLoader.loadSync(PROTO, { defaults: true, enums: String })).igserve.v1;

export const { status } = grpc;

const RETRY_POLICY = {
  maxAttempts: 5,
  initialBackoff: "0.1s",
  maxBackoff: "1s",
  backoffMultiplier: 2,
  retryableStatusCodes: ["UNAVAILABLE", "RESOURCE_EXHAUSTED", "CANCELLED"], // after the server's hint, if it gives one
};
const CHANNEL_OPTIONS = {
  "grpc.max_receive_message_length": -1, // a long page's explanation passes the default 4 MiB
  "grpc.per_rpc_retry_buffer_size": 2 ** 26, // a request that does not fit is never tried again
  "grpc.retry_buffer_size": 2 ** 28,
  "grpc.keepalive_time_ms": 20_000, // so that proxies keep a long, silent call, and a vanished server is noticed
  "grpc.keepalive_timeout_ms": 60_000,
  "grpc.service_config": JSON.stringify({
    methodConfig: [{ name: [{ service: "igserve.v1.ExplainerService" }], retryPolicy: RETRY_POLICY }],
  }),
};

export class Client {
  #stub;
  #metadata = new grpc.Metadata();

  // `tls` is false, or `{ ca, certificate, privateKey }`, each an optional Buffer of PEM. With a key, it is on by default.
  constructor(address = "127.0.0.1:50051", { key, tls = key && {} } = {}) {
    const { createInsecure, createSsl } = grpc.credentials;
    const credentials = tls ? createSsl(tls.ca, tls.privateKey, tls.certificate) : createInsecure();
    this.#stub = new ExplainerService(address, credentials, CHANNEL_OPTIONS);
    if (key) this.#metadata.set("authorization", `Bearer ${key}`);
  }

  close() {
    this.#stub.close();
  }

  // `options` are those of a grpc-js call, such as `deadline`. A failure's `code` is one of `status`.
  predict = (request, options) => this.#unary("Predict", request, options);
  explain = (request, options) => this.#unary("Explain", request, options);
  inspect = (request, options) => this.#unary("Inspect", request, options);
  listModels = (options) => this.#unary("ListModels", {}, options);

  // Leaving the loop early stops the server's work.
  async *explainStream(request, options = {}) {
    const call = this.#stub.ExplainStream({ request }, this.#metadata, options);
    try {
      yield* call;
    } finally {
      call.cancel();
    }
  }

  // An answer for each of `inputs`, with an `explanation` or an `error`.
  async explainMany({ inputs, ...request }, options = {}) {
    const answers = [];
    try {
      for await (const answer of this.#stub.ExplainMany({ request, inputs }, this.#metadata, options)) answers.push(answer);
    } catch (error) {
      if (error.code !== status.DEADLINE_EXCEEDED || !answers.length) throw error;
    }
    const error = { code: status.DEADLINE_EXCEEDED, message: "the list's deadline came before this input's turn" };
    return inputs.map((_, index) => answers[index] ?? { index, error });
  }

  // `weights` is `{ shape, values }`, with the values in a Float32Array.
  async attend(request, options = {}) {
    return join(await this.#stub.Attend(request, this.#metadata, options).toArray(), "weights");
  }

  // An answer for each input, with `vectors` as `attend` gives `weights`, or with an `error`.
  async embed(request, options = {}) {
    const answers = [];
    for await (const part of this.#stub.Embed(request, this.#metadata, options)) (answers[part.index] ??= []).push(part);
    return answers.map((parts) => (parts[0].error ? parts[0] : join(parts, "vectors")));
  }

  #unary(method, request, options = {}) {
    return new Promise((resolve, reject) => {
      this.#stub[method](request, this.#metadata, options, (error, reply) => (error ? reject(error) : resolve(reply)));
    });
  }
}

function join(parts, tensorName) {
  const whole = { ...parts[0] };
  for (const name in whole) if (Array.isArray(whole[name])) whole[name] = parts.flatMap((part) => part[name]);
  const bytes = new Uint8Array(Buffer.concat(parts.flatMap((part) => part[tensorName]?.data ?? []))); // aligned
  return { ...whole, [tensorName]: { shape: whole[tensorName].shape, values: new Float32Array(bytes.buffer) } };
}

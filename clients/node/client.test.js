// Needs a server with a page model: IGSERVE_SERVER=HOST:PORT IGSERVE_MODEL=NAME npm test. `make test` starts one.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { Client, status } from "./index.js";

const client = new Client(process.env.IGSERVE_SERVER, { key: process.env.IGSERVE_KEY, tls: false });
const model = process.env.IGSERVE_MODEL;
const input = { page: { html: "<html><body><h1>The boots</h1><p>price <b>€9</b> in stock</p></body></html>" } };
const sum = (values) => values.reduce((total, value) => total + value, 0);
after(() => client.close());

test("a page's node scores add up to the change in the predicted logit", async () => {
  const explanation = await client.explain({ model, input });
  const [{ prediction }] = (await client.predict({ model, inputs: [input] })).results;
  assert.deepEqual(
    explanation.nodes.map((node) => [node.xpath, node.text]),
    [["/html/body/h1", "The boots"], ["/html/body/p", "price in stock"], ["/html/body/p/b", "€9"]],
  );
  assert.equal(explanation.converged, true);
  const change = Math.max(...prediction.logits) - explanation.baselineScore;
  assert.ok(Math.abs(sum(explanation.nodes.map((node) => node.score)) - change) < 0.05 * Math.abs(change));
});

test("a list is explained by the secant rule, with an error in a bad input's place", async () => {
  const [bad, good] = await client.explainMany({ model, rule: "RULE_SECANT", inputs: [{ text: "a" }, input] });
  assert.equal(bad.error.code, status.INVALID_ARGUMENT);
  const { rule, nodes, inputScore, baselineScore } = good.explanation;
  assert.equal(rule, "RULE_SECANT");
  assert.ok(Math.abs(sum(nodes.map((node) => node.score)) - inputScore + baselineScore) < 0.02);
});

test("a stream ends with the answer, and may be left early", async () => {
  let last;
  for await (last of client.explainStream({ model, input, tolerance: 1e-4 })) break;
  assert.ok(last.progress.fractionDone < 1);
  for await (last of client.explainStream({ model, input }));
  assert.equal(last.explanation.nodes.length, 3);
});

test("tensors that come in several messages are joined", async () => {
  const long = { page: { html: `<p>${"a dog ".repeat(4000)}</p>` } };
  const { weights, units } = await client.attend({ model, input: long });
  assert.equal(weights.values.length, weights.shape.reduce((size, length) => size * length));
  assert.ok(Math.abs(sum(weights.values.slice(-units.length)) - 1) < 1e-4);

  const [bad, good] = await client.embed({ model, inputs: [{ text: "a" }, long], level: "LEVEL_TOKEN", layer: 0 });
  assert.equal(bad.error.code, status.INVALID_ARGUMENT);
  assert.equal(good.vectors.values.length, good.tokens.length * good.vectors.shape[1]);
});

test("a refusal has its code and its cause", async () => {
  await assert.rejects(client.explain({ model, input, target: "nope" }), { code: status.INVALID_ARGUMENT, details: /unknown label/ });
  await assert.rejects(client.explainMany({ model, inputs: [input], target: "nope" }), { details: /unknown label/ });
});

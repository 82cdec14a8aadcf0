// node a2a_client.mjs URL TOKEN: drive the office with the JavaScript SDK, and print what it saw.
import { TaskState } from "@a2a-js/sdk";
import { ClientFactory, DefaultAgentCardResolver, JsonRpcTransportFactory } from "@a2a-js/sdk/client";

const [url, token] = process.argv.slice(2);
const fetchImpl = (input, init = {}) => {
  const headers = new Headers(init.headers);
  headers.set("Authorization", `Bearer ${token}`);
  return fetch(input, { ...init, headers });
};
const client = await new ClientFactory({
  transports: [new JsonRpcTransportFactory({ fetchImpl })],
  cardResolver: new DefaultAgentCardResolver({ fetchImpl }),
}).createFromUrl(url);
const saying = (value) => ({
  message: { messageId: crypto.randomUUID(), role: 1, parts: [{ content: { $case: "text", value } }] },
});

const done = await client.sendMessage(saying("blocking"));
const streamed = [];
for await (const event of client.sendMessageStream(saying("streaming"))) streamed.push(event.payload.$case);
const open = await client.sendMessage({ ...saying("unwanted"), configuration: { returnImmediately: true } });
const cancelled = await client.cancelTask({ id: open.id });

console.log(JSON.stringify({
  answer: done.artifacts[0].parts[0].content.value,
  fetched: TaskState[(await client.getTask({ id: done.id })).status.state],
  streamed: [streamed[0], ...streamed.slice(-2)],
  cancelled: TaskState[cancelled.status.state],
  listed: (await client.listTasks({ status: 0 })).tasks.length,
}));

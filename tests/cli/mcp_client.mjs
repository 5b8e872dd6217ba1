// Starts the server named by its arguments, makes the calls listed on standard input, and prints what it saw.
import { readFileSync } from "node:fs";

import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";

const [command, ...args] = process.argv.slice(2);
const client = new Client({ name: "test", version: "1" });
await client.connect(new StdioClientTransport({ command, args, env: process.env }));

const tools = (await client.listTools()).tools.map((tool) => tool.name);
const results = [];
for (const [name, given] of JSON.parse(readFileSync(0, "utf8"))) {
  results.push(await client.callTool({ name: `schedule_${name}`, arguments: given }));
}
console.log(JSON.stringify({ instructions: client.getInstructions(), tools, results }));
await client.close();

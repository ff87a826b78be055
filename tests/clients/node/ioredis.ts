// An application that uses ioredis.

import { Redis } from "ioredis";

import { failed, repeat } from "./report.js";

const [host, settings, key] = process.argv.slice(2);
const isTuned = settings === "tuned";
const options = isTuned ? { connectTimeout: 2000, socketTimeout: 3000, retryStrategy: () => 100 } : {};

function connect(role: string): Redis {
  return new Redis({ host, ...options }).on("error", (error) => failed(role, error));
}

const [commands, blocking, subscriber] = ["commands", "blocking", "subscriber"].map(connect);
void repeat("commands", () => commands.incr(`${key}:count`));
void repeat("blocking", () => blocking.blpop(key, 1), 0);

subscriber.on("message", () => console.log("subscriber ok"));
subscriber.once("ready", () => void subscriber.subscribe("news"));
// The timeout runs only while a reply is due.
if (isTuned) setInterval(() => void subscriber.ping().catch((error) => failed("subscriber", error)), 500);

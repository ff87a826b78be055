// An application that uses ioredis's cluster client.

import { Cluster } from "ioredis";

import { failed, repeat } from "./report.js";

const [host, settings, key] = process.argv.slice(2);
const tuned = { redisOptions: { connectTimeout: 2000, socketTimeout: 3000 }, clusterRetryStrategy: () => 100 };
const cluster = new Cluster([{ host, port: 6379 }], settings === "tuned" ? tuned : {});

cluster.on("error", (error) => failed("commands", error));
void repeat("commands", () => Promise.all([..."abcd"].map((tag) => cluster.incr(`{${tag}}${key}`))));

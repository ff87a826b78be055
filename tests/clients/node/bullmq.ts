// A producer and a worker that use BullMQ.

import { Queue, Worker } from "bullmq";
import { Redis } from "ioredis";

import { failed, repeat } from "./report.js";

const [host, settings, key] = process.argv.slice(2);
const work = (): Promise<void> => Promise.resolve();

/** With a delayed job in the queue it would block for 10 s, past the socket's timeout. */
class PromptWorker extends Worker {
  override get maximumBlockTimeout(): number {
    return 1;
  }
}

function plain(): [Queue, Worker] {
  const connection = { host };
  return [new Queue(key, { connection }), new Worker(key, work, { connection })];
}

function tuned(): [Queue, Worker] {
  const options = { host, connectTimeout: 2000, socketTimeout: 3000, retryStrategy: () => 100 };
  const connection = new Redis({ ...options, maxRetriesPerRequest: null });
  // Or the worker's two connections would time out one after the other.
  setInterval(() => void connection.ping().catch((error) => failed("worker", error)), 500);
  return [
    new Queue(key, { connection: options }),
    new PromptWorker(key, work, { connection, drainDelay: 1, runRetryDelay: 100 }),
  ];
}

const [queue, worker] = settings === "tuned" ? tuned() : plain();
queue.on("error", (error) => failed("producer", error));
worker.on("error", (error) => failed("worker", error));
worker.on("completed", () => console.log("worker ok"));
void repeat("producer", () => queue.add("work", {}));

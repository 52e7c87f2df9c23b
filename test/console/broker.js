// The real binary, on ports and in a directory of its own.
import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";

import { connect } from "amqplib";

export const program = process.env.SPOOR_BINARY ?? join(import.meta.dirname, "../../bin/spoor");

export class Broker {
  #directory = mkdtempSync(join(tmpdir(), "spoor-console-"));
  /** @type {import("node:child_process").ChildProcess | undefined} */
  #process;
  /** @type {string[]} */
  #tls = [];
  #amqp = "";
  #http = "127.0.0.1:0";
  url = "";
  /** The console's address over HTTPS, after startWithTLS. */
  secureURL = "";

  /** A later start keeps the HTTP addresses, so that an open tab finds the broker again. @param {string[]} flags */
  async start(...flags) {
    const args = ["serve", "--amqp", "127.0.0.1:0", "--http", this.#http, "--data", join(this.#directory, "data"), ...flags];
    if (this.#tls.length > 0) args.push("--https", this.secureURL ? new URL(this.secureURL).host : "127.0.0.1:0", ...this.#tls);
    const child = spawn(program, args, { stdio: ["ignore", "ignore", "pipe"] });
    this.#process = child;
    let log = "";
    for await (const line of createInterface(child.stderr)) {
      const ready = /msg=ready amqp=(\S+) .*?http=(\S+)(?: https=(\S+))?/.exec(line);
      if (ready) {
        [, this.#amqp, this.#http] = ready;
        [this.url, this.secureURL] = [`http://${ready[2]}/`, ready[3] ? `https://${ready[3]}/` : ""];
        child.stderr.resume();
        return;
      }
      log += `${line}\n`;
    }
    assert.fail(`the broker did not start:\n${log}`);
  }

  /** Also serves HTTPS, with a certificate that no browser trusts. @param {string[]} flags */
  startWithTLS(...flags) {
    const [cert, key] = ["server.pem", "server.key"].map((name) => join(this.#directory, name));
    execFileSync("openssl", ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", key, "-out", cert, "-subj", "/CN=localhost"], { stdio: "pipe" });
    this.#tls = ["--tls-cert", cert, "--tls-key", key];
    return this.start(...flags);
  }

  /** Stops the process without closing its sockets, until thaw. */
  freeze() {
    this.#process?.kill("SIGSTOP");
  }

  thaw() {
    this.#process?.kill("SIGCONT");
  }

  async kill() {
    if (this.#process?.kill("SIGKILL")) await once(this.#process, "exit");
  }

  async remove() {
    await this.kill();
    rmSync(this.#directory, { recursive: true });
  }

  /** @param {string} name */
  async connect(name, vhost = "/") {
    const connection = await connect(`amqp://guest:guest@${this.#amqp}/${encodeURIComponent(vhost)}`, { clientProperties: { connection_name: name } });
    // Each one ends with its broker's kill.
    connection.on("error", () => {});
    return connection.createConfirmChannel();
  }

  /** @param {string} method @param {string} path @param {unknown} [body] */
  async api(method, path, body) {
    const headers = { Authorization: `Basic ${btoa("guest:guest")}` };
    const response = await fetch(`${this.url}api/${path}`, { method, headers, body: JSON.stringify(body) });
    const text = await response.text();
    assert.ok(response.ok, `${method} ${path}: ${text}`);
    return text;
  }
}

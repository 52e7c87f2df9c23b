// Three nodes, which serve HTTPS too.
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";

import { Broker, program } from "./broker.js";

/** @import { AddressInfo } from "node:net" */

/** @param {number} count */
async function freeAddresses(count) {
  const servers = Array.from({ length: count }, () => createServer().listen(0, "127.0.0.1"));
  await Promise.all(servers.map((server) => once(server, "listening")));
  const addresses = servers.map((server) => `127.0.0.1:${/** @type {AddressInfo} */ (server.address()).port}`);
  await Promise.all(servers.map((server) => once(server.close(), "close")));
  return addresses;
}

export class Cluster {
  #certs = mkdtempSync(join(tmpdir(), "spoor-certs-"));
  /** @type {{ address: string, broker: Broker }[]} */
  #nodes = [];

  /** Returns the nodes, with the leader last. */
  async start() {
    const addresses = await freeAddresses(3);
    const file = (/** @type {string} */ name) => join(this.#certs, name);
    this.#nodes = addresses.map((address) => ({ address, broker: new Broker() }));
    execFileSync(program, ["cluster", "certify", "--dir", this.#certs, "127.0.0.1"]);
    await Promise.all(this.#nodes.map(({ address, broker }) => broker.startWithTLS(
      "--cluster", address, "--cluster-peers", addresses.join(), "--cluster-timeout", "5s",
      "--cluster-ca", file("ca.pem"), "--cluster-cert", file("127.0.0.1.pem"), "--cluster-key", file("127.0.0.1.key"))));
    const status = await this.#nodes[0].broker.api("GET", "cluster");
    const leads = (/** @type {{ address: string }} */ n) => Number(status.includes(`"leader":"${n.address}"`));
    return this.#nodes.toSorted((a, b) => leads(a) - leads(b));
  }

  async remove() {
    await Promise.all(this.#nodes.map((n) => n.broker.remove()));
    rmSync(this.#certs, { recursive: true });
  }
}

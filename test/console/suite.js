// The usual setting of a file of tests: one broker, and one tab in which guest has logged in.
import { after, before, it } from "node:test";

import { Broker } from "./broker.js";
import { Tab, launch } from "./tab.js";

export class Suite {
  broker = new Broker();
  /** @type {import("playwright-core").Browser | undefined} */
  #browser;
  /** @type {Tab | undefined} */
  #tab;
  #https;

  /** @param {{ https?: boolean, stage?: (broker: Broker) => Promise<unknown> }} options */
  constructor({ https = false, stage } = {}) {
    this.#https = https;
    before(async () => {
      await (https ? this.broker.startWithTLS() : this.broker.start());
      await stage?.(this.broker);
      this.#browser = await launch();
    });
    after(async () => {
      await this.broker.remove();
      await this.#browser?.close();
    });
  }

  /** Opens another tab, with a session of its own. */
  async logIn(user = "guest", password = user) {
    if (!this.#browser) throw new Error("The browser has not started.");
    const tab = await Tab.open(this.#browser, this.#https ? this.broker.secureURL : this.broker.url);
    await tab.visit("search");
    await tab.logIn(user, password);
    await tab.page.locator("#find").waitFor();
    return tab;
  }

  /** @param {string} name @param {(tab: Tab) => Promise<void>} steps @param {RegExp} [expected] The browser's errors that are no failure. */
  test(name, steps, expected) {
    void it(name, async () => {
      const tab = (this.#tab ??= await this.logIn());
      await steps(tab);
      tab.check(expected);
    });
  }
}

// A browser's tab on the console, which notes all that should not happen in it.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

import { chromium } from "playwright-core";

/** @import { Browser, Locator, Page } from "playwright-core" */

const patience = Number(process.env.PATIENCE_MS ?? 30_000);

export const launch = () => chromium.launch({ executablePath: execFileSync("which", ["chromium"], { encoding: "utf8" }).trim() });

export const [wide, narrow] = [{ width: 1280, height: 760 }, { width: 390, height: 760 }];

/** Takes the console's files from the source tree, so that a change to them needs no build. @param {Page} page */
function serveFromDisk(page) {
  return page.route((url) => /^\/($|js\/|css\/)/.test(url.pathname), (route) => {
    const name = new URL(route.request().url()).pathname.slice(1) || "index.html";
    return route.fulfill({ path: join(import.meta.dirname, "../../internal/api/console/static", name) });
  });
}

export class Tab {
  /** @type {string[]} */
  #problems = [];

  /** @param {Page} page @param {string} url */
  constructor(page, url) {
    this.page = page;
    this.url = url;
    page.setDefaultTimeout(patience);
    page.on("console", (message) => ["error", "warning"].includes(message.type()) && this.#problems.push(message.text()));
    page.on("pageerror", (error) => this.#problems.push(String(error.stack)));
    page.on("request", (request) => request.url().startsWith(url) || this.#problems.push(`a request for ${request.url()}`));
    page.on("dialog", (dialog) => {
      this.#problems.push(`a script has run, and said ${dialog.message()}`);
      void dialog.dismiss();
    });
  }

  /** Its zone is unlikely to be the broker's. @param {Browser} browser @param {string} url */
  static async open(browser, url) {
    const page = await browser.newPage({ viewport: wide, timezoneId: "Pacific/Chatham", ignoreHTTPSErrors: true });
    if (process.env.CONSOLE_FROM_DISK) await serveFromDisk(page);
    return new Tab(page, url);
  }

  /**
   * Fails if anything went wrong since the last call, but for what is expected.
   * @param {RegExp} [expected] The browser logs each refused request as an error.
   */
  check(expected) {
    assert.deepEqual(this.#problems.splice(0).filter((problem) => !expected?.test(problem)), []);
  }

  /** @param {string} user @param {string} password */
  async logIn(user, password) {
    await this.page.getByRole("heading", { name: "Log in" }).waitFor();
    await this.type(user, "Tab");
    await this.type(password, "Enter");
  }

  /** Types wherever the focus is. @param {string} text @param {string} key */
  async type(text, key) {
    await this.page.keyboard.insertText(text);
    await this.page.keyboard.press(key);
  }

  /** @param {string} page @param {Record<string, string>} params */
  async visit(page, params = {}) {
    const address = `${this.url}#/${page}?${new URLSearchParams(params).toString()}`;
    await this.leave(() => this.page.goto(address));
  }

  /** @param {string | RegExp} name */
  async follow(name) {
    await this.leave(() => this.page.getByRole("link", { name, exact: true }).first().press("Enter"));
  }

  /** Does what opens another page, and waits until the old one has gone. @param {() => Promise<unknown>} act */
  async leave(act) {
    const old = await this.page.$("main");
    await act();
    await old?.waitForElementState("hidden");
  }

  /** @param {string | RegExp} name */
  press(name) {
    return this.page.getByRole("button", { name, exact: true }).first().press("Enter");
  }

  /** @param {Record<string, string>} values By their fields' labels. */
  async fill(values) {
    for (const [label, value] of Object.entries(values)) await this.page.getByLabel(label, { exact: true }).fill(value);
  }

  /** @param {string} name */
  card(name) {
    return this.page.getByRole("region", { name, exact: true });
  }

  /**
   * Waits until a part's text matches, with each run of white space as one space.
   * @param {RegExp | string} wanted @param {Locator} part
   */
  async sees(wanted, part = this.page.locator("main")) {
    for (const deadline = Date.now() + patience; ; await sleep(50)) {
      const text = (await part.allInnerTexts()).join(" ").replace(/\s+/g, " ");
      if (typeof wanted === "string" ? text.includes(wanted) : wanted.test(text)) return;
      assert.ok(Date.now() < deadline, `${this.page.url()} never showed ${String(wanted)}, but: ${text}\n${[...new Set(this.#problems)].join("\n")}`);
    }
  }

  /** Saves pictures in light and in dark, wide and narrow, if SCREENSHOTS names a directory. @param {string} name */
  async photograph(name) {
    const directory = process.env.SCREENSHOTS;
    if (!directory) return;
    const size = this.page.viewportSize() ?? wide;
    // A dialog and the menu are fixed to the window, so a picture of the whole page would misplace them.
    const fullPage = (await this.page.locator("dialog[open]").count()) === 0;
    for (const [suffix, viewport] of Object.entries({ "-narrow": narrow, "": wide })) {
      await this.page.setViewportSize(viewport);
      if (fullPage) await this.page.evaluate("scrollTo(0, 0)");
      for (const colorScheme of /** @type {const} */ (["dark", "light"])) {
        await this.page.emulateMedia({ colorScheme });
        await this.page.screenshot({ path: join(directory, `${name}${suffix}-${colorScheme}.png`), fullPage, animations: "disabled" });
      }
    }
    await this.page.setViewportSize(size);
  }
}

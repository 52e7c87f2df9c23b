// The overview of a broker that is restarted with minutes for months.
import { execFileSync } from "node:child_process";
import { it } from "node:test";

import { Broker, program } from "./broker.js";
import { Tab, launch } from "./tab.js";

void it("warns of retention limits that wait", async (t) => {
  const broker = new Broker();
  t.after(() => broker.remove());
  await broker.start("--max-age", "7y");
  await broker.kill();
  await broker.start("--max-age", "6m");
  const browser = await launch();
  t.after(() => browser.close());
  const tab = await Tab.open(browser, broker.url);
  await tab.visit("overview");
  await tab.logIn("guest", "guest");
  await tab.sees("Lower retention limits are waiting");
  await tab.sees("max-age 6 minutes");

  execFileSync(program, ["retention", "apply", "--execute", "--server", broker.url], { env: { SPOOR_PASSWORD: "guest" } });
  await tab.page.getByText("Lower retention limits are waiting").waitFor({ state: "detached" });
});

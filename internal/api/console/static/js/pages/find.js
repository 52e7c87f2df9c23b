// What the box in the menu leads to: the message with that number or id, or else a search for the text.
import { isNotFound, queryHistory } from "../api.js";
import { redirect } from "../links.js";
import { heading } from "../parts/blocks.js";
import { load } from "../parts/region.js";

/** @import { Page } from "../links.js" */

/** @type {Page} */
export const find = ({ text = "" }, signal) => [
  heading(`Looking for ${text}`),
  load(signal, async (task) => {
    const selector = /^#\d+$/.test(text) ? { message: text.slice(1) } : { message_id: text };
    try {
      await queryHistory(task, "trace", selector, 0);
      redirect("message", selector);
    } catch (error) {
      if (!isNotFound(error)) throw error;
      redirect("search", { search: text, type: "publish" });
    }
    return null;
  }),
];

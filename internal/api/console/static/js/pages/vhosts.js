import { heading } from "../parts/blocks.js";

/** @import { Page } from "../links.js" */

/** @type {Page} */
export const vhosts = () => heading("Virtual hosts");

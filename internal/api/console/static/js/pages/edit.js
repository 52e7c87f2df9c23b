import { heading } from "../parts/blocks.js";

/** @import { Page } from "../links.js" */

/** @type {Page} */
export const edit = () => heading("Edit and resend");

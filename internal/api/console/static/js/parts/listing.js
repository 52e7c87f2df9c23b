// A live list from the management API, which the broker filters, sorts and pages.
import { ApiError, get } from "../api.js";
import { h } from "../dom.js";
import { number } from "../format.js";
import { action, currentRoute, href, navigate } from "../links.js";
import { aside, card } from "./blocks.js";
import { form, input } from "./form.js";
import { live } from "./region.js";
import { table } from "./table.js";

/** @import { Column } from "./table.js" */

const pageSize = 50;

/**
 * The open page's parameters say which part of the list to show.
 * @template T
 * @param {AbortSignal} signal @param {string[]} path @param {Column<T>[]} columns @param {string} ifEmpty
 */
export function listing(signal, path, columns, ifEmpty) {
  const { page, params } = currentRoute();
  const { filter, sort, reverse } = params;
  return live(signal, async (task) => {
    const query = { page_size: pageSize, name: filter, sort, sort_reverse: reverse };
    const fetchPage = async (/** @type {string | number} */ n) => /** @type {Api.Paged<T>} */ (await get(task, path, { ...query, page: n }));
    const list = await fetchPage(params.page ?? 1).catch(async (/** @type {unknown} */ error) => {
      if (!params.page || !(error instanceof ApiError) || error.status !== 400) throw error;
      // The list has shrunk since the link was made, so show its last page.
      const first = await fetchPage(1);
      return first.page_count > 1 ? fetchPage(first.page_count) : first;
    });
    const rows = table(columns, list.items, list.total_count > 0 ? `Nothing matches "${filter}".` : ifEmpty, (column) => {
      if (!column.sort) return [{}, column.title];
      const sorted = column.sort === sort;
      const downwards = sorted ? !reverse : column.numeric;
      const target = href(page, { ...params, page: undefined, sort: column.sort, reverse: downwards ? "true" : undefined });
      return [{ "aria-sort": sorted && (reverse ? "descending" : "ascending") }, h("a", { id: `sort-${column.sort}`, href: target }, column.title)];
    });
    return card("", rows, list.page_count > 1 && h("div", { class: "row apart" },
      aside(`Page ${list.page} of ${list.page_count}, ${number(list.filtered_count)} in all`),
      h("div", { class: "row" },
        list.page > 1 && action("Previous", page, { ...params, page: list.page - 1 }),
        list.page < list.page_count && action("Next", page, { ...params, page: list.page + 1 }))));
  });
}

/** @param {string} title What the API's filter looks at. */
export function listFilter(title) {
  const { page, params } = currentRoute();
  return form({ class: "row" }, (values) => navigate(page, { ...params, ...values, page: undefined }),
    input(title, "filter", params, { type: "search" }), h("button", { id: "submit" }, "Filter"));
}

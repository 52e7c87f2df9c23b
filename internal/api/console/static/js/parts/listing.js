// A live list from the management API, which the broker filters, sorts and pages.
import { ApiError, get } from "../api.js";
import { h } from "../dom.js";
import { number } from "../format.js";
import { currentRoute, href, navigate } from "../links.js";
import { me, vhosts } from "../session.js";
import { card, pager } from "./blocks.js";
import { form, input, vhostSelect } from "./form.js";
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
  const { sort, reverse } = params;
  // A longer path names its virtual host itself.
  const [filter, vhost] = [params.filter?.trim(), path.length === 1 ? params.vhost : undefined];
  return live(signal, async (task) => {
    const query = { page_size: pageSize, filter, vhost, sort, sort_reverse: reverse };
    const fetchPage = async (/** @type {string | number} */ n) => /** @type {Api.Paged<T>} */ (await get(task, path, { ...query, page: n }));
    const list = await fetchPage(params.page ?? 1).catch(async (/** @type {unknown} */ error) => {
      if (!params.page || !(error instanceof ApiError) || error.status !== 400) throw error;
      // The list has shrunk since the link was made, so show its last page.
      const first = await fetchPage(1);
      return first.page_count > 1 ? fetchPage(first.page_count) : first;
    });
    const where = vhost ? ` in the virtual host ${vhost}` : "";
    const unmatched = filter ? `Nothing matches "${filter}"${where}.` : `There are none${where}.`;
    const rows = table(columns, list.items, orNoGrant(list.total_count > 0 ? unmatched : ifEmpty, vhost), (column) => {
      if (!column.sort) return [{}, column.title];
      const sorted = column.sort === sort;
      const downwards = sorted ? !reverse : column.numeric;
      const target = href(page, { ...params, page: undefined, sort: column.sort, reverse: downwards ? "true" : undefined });
      return [{ "aria-sort": sorted && (reverse ? "descending" : "ascending") }, h("a", { id: `sort-${column.sort}`, href: target }, column.title)];
    });
    return card("", rows, pager(`Page ${list.page} of ${list.page_count}, ${number(list.filtered_count)} in all`, {
      Previous: list.page > 1 && href(page, { ...params, page: list.page - 1 }),
      Next: list.page < list.page_count && href(page, { ...params, page: list.page + 1 }),
    }));
  });
}

/**
 * The broker lists nothing from a virtual host that the user has no grant for, so that is then why a list is empty.
 * @param {string} ifEmpty @param {string} [vhost]
 */
export function orNoGrant(ifEmpty, vhost) {
  const seesAll = me.tags.some((tag) => tag === "administrator" || tag === "monitoring");
  if (seesAll || (vhost ? vhosts().includes(vhost) : vhosts().length > 0)) return ifEmpty;
  return `The user ${me.name} has no grant for ${vhost ? `the virtual host ${vhost}` : "any virtual host"}, and so sees nothing here. An administrator can add one.`;
}

/** @param {{ vhosts?: boolean }} options Whether the list's items belong to virtual hosts. */
export function listFilter(options = {}) {
  const { page, params } = currentRoute();
  return form({ class: "row" }, (values) => navigate(page, { ...params, ...values, page: undefined }),
    input("Filter", "filter", params, { type: "search", placeholder: "Any text in the list" }),
    options.vhosts !== false && vhostSelect(params, "any"),
    h("button", { id: "submit" }, "Filter"));
}

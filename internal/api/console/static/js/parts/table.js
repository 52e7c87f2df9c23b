import { h } from "../dom.js";
import { number } from "../format.js";
import { empty } from "./blocks.js";

/** @import { Attributes, Content } from "../dom.js" */
/**
 * @template T
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: T) => Content | number} cell
 * @property {boolean} [numeric]
 * @property {string} [sort] The API's field to sort by.
 */

/** A narrow window shows each row of a table with more columns as a block, in which each value has its title. */
const maxNarrowColumns = 2;

/**
 * @template T
 * @param {Column<T>[]} columns
 * @param {T[]} rows
 * @param {Content} ifEmpty
 * @param {(column: Column<T>) => [Attributes, Content]} header
 */
export function table(columns, rows, ifEmpty, header = (column) => [{}, column.title]) {
  if (rows.length === 0) return empty(ifEmpty);
  const headers = columns.map((column) => {
    const [attributes, content] = header(column);
    return h("th", { scope: "col", class: column.numeric && "number", ...attributes }, content);
  });
  const cells = (/** @type {T} */ row) => columns.map((column) => {
    const value = column.cell(row);
    const cell = h("td", { class: column.numeric && "number", "data-title": column.title }, typeof value === "number" ? number(value) : value);
    // Long text gets some width, and may break anywhere, or it would push the other columns out of sight.
    if (/\S{24}|.{40}/.test(cell.textContent)) cell.classList.add("long");
    return cell;
  });
  return h("div", { class: "scroll" }, h("table", { class: columns.length > maxNarrowColumns && "broad" }, h("thead", {}, h("tr", {}, headers)), h("tbody", {}, rows.map((row) => h("tr", {}, cells(row))))));
}

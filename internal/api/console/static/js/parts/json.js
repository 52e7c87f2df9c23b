// JSON that a user types.

/**
 * An integer that JavaScript would round keeps its digits when the result is stringified.
 * @param {string} name What the field holds, for an error. @param {string} text Empty text is an empty object.
 * @returns {Api.Table}
 */
export function parseObject(name, text = "") {
  /** @type {(key: string, value: unknown, context?: { source: string }) => unknown} */
  const exact = (_, value, context) => (Number.isInteger(value) && !Number.isSafeInteger(value) ? JSON.rawJSON(context?.source) : value);
  if (!/^(\{|$)/.test(text.trim())) throw new Error(`Write the ${name} as a JSON object, in braces. Nothing was sent.`);
  try {
    /** @type {unknown} */
    const parsed = JSON.parse(text.trim() || "{}", exact);
    return /** @type {Api.Table} */ (parsed);
  } catch (error) {
    throw new Error(`Write the ${name} as JSON. Nothing was sent. ${String(error)}`, { cause: error });
  }
}

/** @param {string} text */
export function isJSON(text) {
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}

// Who is logged in. The login lasts as long as the tab, and no other tab or site can use it.

const key = "spoor.authorization";

/** The user, as of the last time that a page was opened. @type {Api.Me} */
export const me = { name: "", tags: [], powers: {} };

export const authorization = () => sessionStorage.getItem(key);

/** @param {string} user @param {string} password */
export function logIn(user, password) {
  sessionStorage.setItem(key, `Basic ${btoa(String.fromCharCode(...new TextEncoder().encode(`${user}:${password}`)))}`);
  dispatchEvent(new CustomEvent("session", { detail: "" }));
}

/** @param {string} reason Why, unless the user asked for it. */
export function logOut(reason = "") {
  sessionStorage.removeItem(key);
  dispatchEvent(new CustomEvent("session", { detail: reason }));
}

export const isAdministrator = () => me.tags.includes("administrator");

export const canSeeNodes = () => me.tags.some((tag) => tag === "administrator" || tag === "monitoring");

/** The virtual hosts that the user has a grant for. */
export const vhosts = () => Object.keys(me.powers).sort();

/** @param {string} power A history permission. @param {string} vhost */
export const may = (power, vhost) => Object.hasOwn(me.powers, vhost) && me.powers[vhost].includes(power);

export const defaultVHost = () => (vhosts().includes("/") ? "/" : (vhosts()[0] ?? "/"));

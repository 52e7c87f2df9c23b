import { h } from "../dom.js";
import { brand } from "../frame.js";
import { notice } from "../parts/blocks.js";
import { form, input } from "../parts/form.js";
import { sentence } from "../parts/region.js";
import { logIn } from "../session.js";

/** @param {string} reason Why the last login failed or ended, if it did. */
export function login(reason) {
  return h("main", { class: "login" }, brand(),
    form({ class: "card", autocomplete: "on" }, ({ user = "", password = "" }) => logIn(user, password),
      h("h1", {}, "Log in"),
      reason && notice("bad", "", sentence(reason)),
      input("User", "user", {}, { required: true, autocomplete: "username", autocapitalize: "none" }),
      input("Password", "password", {}, { required: true, type: "password", autocomplete: "current-password" }),
      h("button", { class: "primary" }, "Log in")));
}

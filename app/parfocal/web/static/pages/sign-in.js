import { api, request } from "../lib/api.js";
import { fill, h, setTitle } from "../lib/dom.js";
import { notice, prose } from "../lib/parts.js";
import { params, queryString } from "../lib/url.js";

const REFUSALS = new Map([
  ["no_role", "Your account has no role in Parfocal. Ask an administrator for one."],
  ["sso_failed", "Single sign-on did not complete. Try again, or use a key."],
]);
const NO_KEY = "No key? Starting Parfocal in a terminal prints a sign-in link, and so does `parfocal keys link`.";

/** Only a page of this site, however `next` is spelled. */
function destination() {
  const wanted = URL.parse(params().get("next") ?? "/", location.origin);
  const isOurs = wanted?.origin === location.origin && !/^\/(\/|sign-in)/.test(wanted.pathname);
  return isOurs ? wanted.pathname + wanted.search : "/";
}

export default async function (main) {
  setTitle("Sign in");
  const fault = h("div", { role: "alert" });
  const refuse = (text) => fill(fault, text && notice(text, "error"));
  const enter = (attempt) =>
    attempt.then(
      () => location.replace(destination()),
      (error) => refuse(error.message),
    );
  const signIn = (json) => request("/sign-in", { json });

  function redeemLink() {
    const token = new URLSearchParams(location.hash.slice(1)).get("token");
    history.replaceState(null, "", location.pathname + location.search);
    // A link works once, but whoever follows it again from the same browser is signed in already.
    const unlessSignedIn = (error) => api("/session").catch(() => Promise.reject(error));
    return token && enter(signIn({ token }).catch(unlessSignedIn));
  }

  refuse(REFUSALS.get(params().get("error")));
  addEventListener("hashchange", redeemLink);
  await redeemLink();

  const { single_sign_on: provider } = await (await request("/sign-in/options")).json();
  const key = h("input", { type: "password", name: "key", required: true, autocomplete: "current-password" });
  const onsubmit = (event) => (event.preventDefault(), enter(signIn({ key: key.value })));
  fill(
    main,
    h(
      "form.sign-in.card.stack",
      { onsubmit },
      h("h1.brand", h("img", { src: "/static/logo.svg", alt: "" }), "Parfocal"),
      h("p.muted", "Search the slide archive by appearance."),
      fault,
      provider &&
        h("a.button.primary", { href: provider + queryString({ next: destination() }) }, "Use single sign-on"),
      h("label.field", h("span", provider ? "Or an access key" : "Access key"), key),
      h(provider ? "button" : "button.primary", "Sign in"),
      h("p.muted.small", prose(NO_KEY)),
    ),
  );
  (main.querySelector("a") ?? key).focus();
}

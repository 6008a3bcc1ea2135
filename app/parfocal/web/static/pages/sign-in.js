import { request } from "../lib/api.js";
import { fill, h, setTitle } from "../lib/dom.js";
import { notice } from "../lib/parts.js";
import { params, queryString } from "../lib/url.js";

const REFUSALS = new Map([
  ["no_role", "Your account has no role in Parfocal. Ask an administrator for one."],
  ["sso_failed", "Single sign-on did not complete. Try again, or use a key."],
]);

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
  const signIn = (json) =>
    request("/sign-in", { json }).then(
      () => location.replace(destination()),
      (error) => refuse(error.message),
    );

  function redeemLink() {
    const token = new URLSearchParams(location.hash.slice(1)).get("token");
    history.replaceState(null, "", location.pathname + location.search);
    return token && signIn({ token });
  }

  refuse(REFUSALS.get(params().get("error")));
  addEventListener("hashchange", redeemLink);
  await redeemLink();

  const { single_sign_on: provider } = await (await request("/sign-in/options")).json();
  const key = h("input", { type: "password", name: "key", required: true, autocomplete: "current-password" });
  const onsubmit = (event) => (event.preventDefault(), signIn({ key: key.value }));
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
      h("p.muted.small", "No key? On the server, ", h("code", "parfocal keys link"), " prints a sign-in link."),
    ),
  );
  (main.querySelector("a") ?? key).focus();
}

// node provider.js PORT, with the signing keys, redirect addresses and accounts as JSON in PROVIDER.
// The sign-in form is ours because the library's own loads fonts from the internet.

import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import Provider from "oidc-provider";

const port = Number(process.argv[2]);
const { jwks, redirect_uris, groups } = JSON.parse(process.env.PROVIDER);
const service = { client_secret: "service secret", grant_types: ["client_credentials"], redirect_uris: [], response_types: [] };

const provider = new Provider(`http://127.0.0.1:${port}`, {
  jwks,
  cookies: { keys: ["for tests"] },
  clients: [
    { client_id: "parfocal", client_secret: "browser secret", redirect_uris },
    { client_id: "lis", ...service },
    { client_id: "canteen", ...service },
  ],
  pkce: { required: () => true },
  claims: { profile: ["name", "groups"] },
  findAccount: (_, id) => ({ accountId: id, claims: () => ({ sub: id, name: id, groups: groups[id] }) }),
  extraTokenClaims: (_, token) => ({ groups: groups[token.clientId] }),
  renderError: (context, error) => void (context.body = error),
  features: {
    devInteractions: { enabled: false },
    clientCredentials: { enabled: true },
    resourceIndicators: {
      defaultResource: (_, client) => (client.clientId === "parfocal" ? undefined : "urn:parfocal"),
      getResourceServerInfo: (_, audience) => ({ audience, scope: "", accessTokenFormat: "jwt" }),
    },
  },
  async loadExistingGrant({ oidc }) {
    const grant = new provider.Grant({ clientId: oidc.client.clientId, accountId: oidc.session.accountId });
    grant.addOIDCScope("openid profile");
    await grant.save();
    return grant;
  },
});

const serve = provider.callback();
createServer(async (request, response) => {
  if (request.url === "/favicon.ico") return response.end();
  if (!request.url.startsWith("/interaction/")) return serve(request, response);
  if (request.method === "GET") {
    response.setHeader("Content-Type", "text/html");
    return response.end('<form method="post"><input name="account" aria-label="Account"><button>Sign in</button></form>');
  }
  const accountId = new URLSearchParams(await text(request)).get("account");
  await provider.interactionFinished(request, response, accountId ? { login: { accountId } } : { error: "access_denied" });
}).listen(port, "127.0.0.1");

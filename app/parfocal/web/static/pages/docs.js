import { csrfHeader } from "../lib/api.js";
import { fill, h, load, setTitle } from "../lib/dom.js";

const BUNDLE = "/static/vendor/swagger-ui-dist/swagger-ui";

export default async function (main) {
  setTitle("REST reference");
  await Promise.all([load(`${BUNDLE}-bundle.js`), load(`${BUNDLE}.css`)]);
  const domNode = h("div.reference");
  fill(main, domNode);
  SwaggerUIBundle({
    domNode,
    url: "/openapi.json",
    validatorUrl: null,
    filter: true,
    defaultModelsExpandDepth: 0,
    showMutatedRequest: false, // Its curl examples would show the session's token.
    requestInterceptor: (call) => ({ ...call, headers: { ...call.headers, ...csrfHeader() } }),
  });
}

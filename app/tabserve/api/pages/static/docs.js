// Swagger UI, on a document that may itself need the API key.
import { forgetKey, getJson, root, storeKey, storedKey } from "./api.js";
import { byId, element } from "./dom.js";

// Authorize and Logout change the key that every page of this tab uses.
const sharedKey = {
  statePlugins: {
    auth: {
      wrapActions: {
        authorize: (authorize) => (given) => {
          storeKey(given.key.value);
          return authorize(given);
        },
        logout: (logout) => (names) => {
          forgetKey();
          return logout(names);
        },
      },
    },
  },
};

// On /invocations the model is a parameter. Picking one puts its example in the body.
function matchingExample(spec) {
  const examples = spec.paths["/invocations"]?.post.requestBody.content["application/json"].examples;
  const changeParamByIdentity = (change, system) => (pathMethod, parameter, name, ...rest) => {
    if (pathMethod[0] === "/invocations" && parameter.get("name") === "model" && examples[name]) {
      system.oas3Actions.setRequestBodyValue({ pathMethod, value: JSON.stringify(examples[name].value, null, 2) });
    }
    return change(pathMethod, parameter, name, ...rest);
  };
  return { statePlugins: { spec: { wrapActions: { changeParamByIdentity } } } };
}

try {
  const spec = await getJson(`openapi.json${location.search}`);
  const ui = SwaggerUIBundle({
    spec: { ...spec, servers: [{ url: root.replace(/\/$/, "") }] },
    dom_id: "#swagger-ui",
    plugins: [sharedKey, matchingExample(spec)],
    validatorUrl: null,
    defaultModelsExpandDepth: 0,
    onComplete: () => storedKey() && ui.preauthorizeApiKey("key", storedKey()),
  });
} catch (error) {
  byId("swagger-ui").append(element("p", { role: "alert" }, `The API could not be described. ${error.message}`));
}

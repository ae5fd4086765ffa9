// Starts Swagger UI. The document has its examples only for a caller with a key, so it is read again once one is given.
import { storedKey } from "./api.js";

let key = storedKey();

const readAgainWithKey = () => ({
  statePlugins: {
    auth: {
      wrapActions: {
        authorize: (authorize, { specActions }) => (schemes) => {
          const given = schemes.key?.value;
          authorize(schemes);
          if (given === key) return;
          key = given;
          specActions.download();
        },
      },
    },
  },
});

const ui = SwaggerUIBundle({
  url: "openapi.json",
  dom_id: "#swagger-ui",
  validatorUrl: null,
  plugins: [readAgainWithKey],
  onComplete: () => key && ui.preauthorizeApiKey("key", key),
  requestInterceptor: (request) =>
    (request.loadSpec && key ? { ...request, headers: { ...request.headers, Authorization: `Bearer ${key}` } } : request),
});

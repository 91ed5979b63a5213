import { nameModels } from "./examples.js";

const dark = matchMedia("(prefers-color-scheme: dark)");
const followScheme = () => document.documentElement.classList.toggle("dark-mode", dark.matches);
dark.addEventListener("change", followScheme);
followScheme();

/** Gives names to the controls that Swagger UI leaves without, and lets the keyboard reach what scrolls. */
function makeAccessible() {
  for (const control of root.querySelectorAll(".opblock :is(input, select, textarea):not([aria-label])")) {
    control.ariaLabel = control.closest("[data-param-name]")?.dataset.paramName ?? "Request body";
  }
  for (const button of root.querySelectorAll(".close-modal")) button.ariaLabel = "Dismiss";
  // Voice control finds a button by its text, which Swagger UI's labels would hide.
  for (const button of root.querySelectorAll(".auth-btn-wrapper button")) button.removeAttribute("aria-label");
  for (const block of root.querySelectorAll("pre:not([tabindex])")) block.tabIndex = 0;
}

const root = document.querySelector("#reference");
new MutationObserver(makeAccessible).observe(root, { childList: true, characterData: true, subtree: true });

const plugin = {
  wrapComponents: {
    // A link inside a route's button confuses a screen reader. The address still follows the open route.
    DeepLink: (Link, { React }) => (props) => React.createElement(Link, { ...props, enabled: false }),
    // The other ways to send a key open no other route, and one of them puts it in the URL.
    auths: (Form, { React }) => (props) => props.definitions.has("Bearer") && React.createElement(Form, props),
  },
  statePlugins: {
    auth: {
      wrapActions: {
        authorize: (authorize) => (keys) => {
          authorize(keys);
          nameModels(ui, keys.Bearer.value);
        },
      },
    },
  },
};

let needsKey = true;
const ui = SwaggerUIBundle({
  url: new URL("openapi.json", location).href,
  domNode: root,
  deepLinking: true,
  defaultModelsExpandDepth: 0,
  // By default, Swagger UI has its makers' host validate the description.
  validatorUrl: null,
  // The default theme has too little contrast.
  syntaxHighlight: { theme: "tomorrow-night" },
  plugins: [plugin],
  responseInterceptor(reply) {
    if (reply.headers["x-surecall-needs-key"] === "false") needsKey = false;
    return reply;
  },
  onComplete() {
    if (!needsKey) nameModels(ui);
  },
});

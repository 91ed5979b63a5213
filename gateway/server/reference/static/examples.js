// The description is public, so its examples cannot name this gateway's models. The page puts them in.

/** Has each example name a model that the key may use and that can do the route's task. `key` may be absent. */
export async function nameModels(ui, key) {
  const headers = key ? { authorization: `Bearer ${key}` } : {};
  const reply = await fetch("v1/models", { headers }).catch(() => null);
  if (!reply?.ok) return; // Trying a route shows the cause.
  const models = (await reply.json()).data;
  const description = ui.specSelectors.specJson().toJS();
  for (const [path, methods] of Object.entries(description.paths)) {
    for (const [method, operation] of Object.entries(methods)) {
      const model = models.find((one) => one.abilities.includes(operation["x-surecall-task"]));
      if (!model) continue;
      nameInBody(ui, [path, method], operation, model.id);
      nameInPath(ui, [path, method], operation, model.id);
    }
  }
  ui.specActions.updateJsonSpec(description);
}

// A route that is being tried has its own copy of the example, in which the reader may have typed.

function nameInBody(ui, route, operation, name) {
  const example = operation.requestBody?.content["application/json"].example;
  if (!example?.model) return;
  const [before, after] = [example.model, name].map((model) => `"model": ${JSON.stringify(model)}`);
  const typed = ui.oas3Selectors.requestBodyValue(...route);
  if (typed) ui.oas3Actions.setRequestBodyValue({ pathMethod: route, value: typed.replace(before, () => after) });
  example.model = name;
}

function nameInPath(ui, route, operation, name) {
  for (const parameter of operation.parameters.filter((one) => one.in === "path" && one.example)) {
    const shown = ui.specSelectors.parameterWithMeta(route, parameter.name, "path");
    if (shown?.get("value") === parameter.example) ui.specActions.changeParamByIdentity(route, shown, name);
    parameter.example = name;
  }
}

//! The JSON Schema of plans. `schema.json` describes everything but the operations, whose
//! definitions are derived from their keys.

use serde_json::{Map, Value as Json, json};

use super::{Op, keys::KeySchema};

/// Returns the schema as JSON text.
pub fn schema() -> String {
    let mut schema: Json = serde_json::from_str(include_str!("schema.json")).expect("it is JSON");
    let definitions = &mut schema["definitions"];
    let (mut names, mut cases) = (Vec::new(), Vec::new());
    for (name, keys) in Op::schemas() {
        definitions[name] = operation(keys, &definitions["step"]["properties"]);
        names.push(name);
        cases.push(json!({
            "if": { "properties": { "op": { "const": name } }, "required": ["op"] },
            "then": { "$ref": format!("#/definitions/{name}") },
        }));
    }
    definitions["step"]["properties"]["op"]["enum"] = names.into();
    definitions["step"]["allOf"] = cases.into();
    format!("{schema:#}")
}

/// Defines a step that has an operation's `keys`, beside the `common` keys of every step.
fn operation(keys: Vec<KeySchema>, common: &Json) -> Json {
    let common = common.as_object().into_iter().flat_map(Map::keys);
    let mut properties = Map::from_iter(common.map(|name| (name.clone(), json!({}))));
    let required = Vec::from_iter(keys.iter().filter(|key| key.is_required).map(|key| key.name));
    for KeySchema { name, description, mut value, limits, .. } in keys {
        value["description"] = description.trim().into();
        for (keyword, limit) in limits.as_object().into_iter().flatten() {
            value[keyword] = limit.clone();
        }
        properties.insert(name.into(), value);
    }
    json!({
        "type": "object",
        "properties": properties,
        "required": required,
        "additionalProperties": false,
    })
}

//! Small helpers for resources kept as JSON.

use serde_json::{Map, Value};

use crate::id::Id;

/// The string, or an empty one.
pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The array's items, or none.
pub(crate) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The items of the array at a JSON pointer, or none.
pub(crate) fn items_mut<'a>(value: &'a mut Value, pointer: &str) -> &'a mut [Value] {
    value.pointer_mut(pointer).and_then(Value::as_array_mut).map_or(&mut [], Vec::as_mut_slice)
}

/// The target of a reference such as `{"id": "/subscriptions/…"}`.
pub(crate) fn reference(value: &Value) -> Option<Id> {
    value["id"].as_str().map(Id::new)
}

/// Every `id` in a document.
pub(crate) fn references(value: &Value) -> Vec<Id> {
    match value {
        Value::Object(fields) => reference(value).into_iter().chain(fields.values().flat_map(references)).collect(),
        Value::Array(list) => list.iter().flat_map(references).collect(),
        _ => Vec::new(),
    }
}

/// Visits every object in a document, parents first.
pub(crate) fn each_object(value: &mut Value, visit: &mut impl FnMut(&mut Map<String, Value>)) {
    match value {
        Value::Object(fields) => {
            visit(fields);
            fields.values_mut().for_each(|field| each_object(field, visit));
        }
        Value::Array(list) => list.iter_mut().for_each(|item| each_object(item, visit)),
        _ => {}
    }
}

/// Replaces every `id` in a document for which `respell` has another spelling.
pub(crate) fn respell_references(value: &mut Value, respell: impl Fn(&Id) -> Option<String>) {
    each_object(value, &mut |fields| {
        if let Some(Value::String(id)) = fields.get_mut("id")
            && let Some(spelling) = respell(&Id::new(id))
        {
            *id = spelling;
        }
    });
}

/// Adds the fields of `defaults` that `value` lacks, at every depth.
pub(crate) fn fill(value: &mut Value, defaults: &Value) {
    match (value, defaults) {
        (Value::Object(fields), Value::Object(defaults)) => {
            for (name, default) in defaults {
                fill(fields.entry(name).or_insert(Value::Null), default);
            }
        }
        (value @ Value::Null, _) => *value = defaults.clone(),
        _ => {}
    }
}

/// Removes and returns a field of an object.
pub(crate) fn take(value: &mut Value, field: &str) -> Option<Value> {
    value.as_object_mut()?.remove(field)
}

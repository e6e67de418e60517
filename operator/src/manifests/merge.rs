//! Lays a user's partial pod template over ours.

use serde_json::Value;

/// Objects merge by key, and null removes one. The lists named here merge by item, as in
/// `kubectl patch`; tolerations add up; any other list replaces ours.
pub(super) fn merge(base: &mut Value, overlay: &Value) {
    let (Some(fields), Some(changes)) = (base.as_object_mut(), overlay.as_object()) else {
        *base = overlay.clone();
        return;
    };
    for (name, change) in changes {
        if change.is_null() {
            fields.shift_remove(name);
            continue;
        }
        match (fields.entry(name).or_insert(Value::Null), change) {
            (Value::Array(items), Value::Array(more)) => merge_list(name, items, more),
            (field, _) => merge(field, change),
        }
    }
}

fn merge_list(field: &str, items: &mut Vec<Value>, more: &[Value]) {
    let key = match field {
        "containers" | "initContainers" | "env" | "volumes" => "name",
        "volumeMounts" => "mountPath",
        "ports" => "containerPort",
        "tolerations" => return items.extend_from_slice(more),
        _ => return *items = more.to_vec(),
    };
    for new in more {
        match items.iter_mut().find(|item| item[key] == new[key]) {
            Some(container) if matches!(field, "containers" | "initContainers") => {
                merge(container, new);
            }
            // A volume has one source and a variable one value, so halves cannot be mixed.
            Some(item) => *item = new.clone(),
            None => items.push(new.clone()),
        }
    }
}

/// The item of this name, or null.
pub(super) fn named<'a>(list: &'a Value, name: &str) -> &'a Value {
    list.as_array().into_iter().flatten().find(|item| item["name"] == name).unwrap_or(&Value::Null)
}

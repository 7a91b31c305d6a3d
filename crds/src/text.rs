//! How messages name things.

use kube::core::ObjectMeta;

/// Any object's `NAMESPACE/NAME`, or its name alone where it has no namespace.
pub fn path(object: &ObjectMeta) -> String {
    object.namespace.iter().chain(&object.name).cloned().collect::<Vec<_>>().join("/")
}

/// The first `named` of a list, and how many more there are.
pub fn first_few(items: &[String], named: usize) -> String {
    match items.split_at_checked(named) {
        Some((first, rest)) if !rest.is_empty() => format!("{} and {} more", first.join(", "), rest.len()),
        _ => items.join(", "),
    }
}

//! The metadata of a Pod that is made from a template.

use kube::Resource;
use kube::api::ObjectMeta;
use proa_api::keys;
use proa_control::child_meta;

/// The template's annotations overlay those that pass down from `owner`. But packages add up,
/// and a template cannot choose its caller.
pub fn from_template<K: Resource<DynamicType = ()>>(
    owner: &K,
    name: String,
    template: ObjectMeta,
) -> ObjectMeta {
    let mut metadata = child_meta(owner, name);
    let annotations = metadata.annotations.get_or_insert_default();
    for (key, value) in template.annotations.into_iter().flatten() {
        match (key.as_str(), annotations.get_mut(&key)) {
            (keys::CALLER, _) => {}
            (keys::PIP, Some(inherited)) => *inherited += &format!("\n{value}"),
            _ => _ = annotations.insert(key, value),
        }
    }
    metadata.labels = template.labels;
    metadata
}

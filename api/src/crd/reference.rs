//! The field reference, as Markdown.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    JSONSchemaProps, JSONSchemaPropsOrArray,
};

use super::embedded::is_own_type;

/// A page that lists every field of every resource.
pub fn field_reference() -> String {
    let mut page = String::from(
        "# Field reference\n\n\
         `Dragonfly` (short name `df`), `DragonflyUser` (`dfuser`), `DragonflyBackup` (`dfbackup`), `DragonflyRestore`\n\
         (`dfrestore`) and `DragonflyCluster` (`dfcluster`), in `dragonflydb.io/v1alpha1`. Each `storage` and `rdb` is as `spec.backup.storage`. Other objects\n\
         whose fields are not listed have the Kubernetes type of the same name.\n\n\
         `./dev generate` makes this page from the types in `api/`.\n",
    );
    for crd in super::all() {
        let roots =
            crd.spec.versions.iter().filter_map(|v| v.schema.as_ref()?.open_api_v3_schema.as_ref());
        for (name, section) in roots.flat_map(|root| root.properties.iter().flatten()) {
            let kind = &crd.spec.names.kind;
            page += &format!(
                "\n## {kind} {name}\n\n| Field | Type | Default | Meaning |\n|---|---|---|---|\n"
            );
            add_rows(&mut page, section, name);
        }
    }
    page
}

fn add_rows(page: &mut String, parent: &JSONSchemaProps, parent_path: &str) {
    for (name, schema) in parent.properties.iter().flatten() {
        let path = format!("{parent_path}.{name}");
        let shown = path.split_once('.').map_or("", |(_, rest)| rest);
        let item = match &schema.items {
            Some(JSONSchemaPropsOrArray::Schema(item)) => item,
            _ => schema,
        };
        let list = if schema.items.is_some() { "list of " } else { "" };
        let default =
            schema.default.as_ref().map(|value| format!("`{}`", value.0)).unwrap_or_default();
        let meaning = schema.description.as_deref().unwrap_or_default().replace('\n', " ");
        *page += &format!("| `{shown}` | {list}{} | {default} | {meaning} |\n", type_name(item));
        if is_own_type(&path) {
            add_rows(page, item, &path);
        }
    }
}

fn type_name(schema: &JSONSchemaProps) -> &str {
    match &schema.type_ {
        _ if schema.additional_properties.is_some() => "map",
        Some(name) => name,
        None => "integer or string",
    }
}

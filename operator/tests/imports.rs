//! Imports run one way.

use std::path::Path;
use std::{fs, io};

/// A module may import those on earlier lines, and none on its own.
const LAYERS: [&[&str]; 10] = [
    &["k8s", "build"],
    &["instance::error", "instance::state"],
    &["instance::status"],
    &["instance::backups", "instance::reconcile", "instance::resources", "instance::server_config"],
    &["telemetry"],
    &["instance::in_cluster", "flags"],
    &["instance::task", "user", "endpoints"],
    &["cluster"],
    &["controller"],
    &["released"],
];

fn sources(path: &Path) -> io::Result<Vec<(String, bool)>> {
    if path.is_file() {
        let is_top =
            path.ends_with("mod.rs") || path.parent().is_some_and(|dir| dir.ends_with("instance"));
        return Ok(vec![(fs::read_to_string(path)?, is_top)]);
    }
    let files = fs::read_dir(path)?.map(|entry| sources(&entry?.path()));
    Ok(files.collect::<io::Result<Vec<_>>>()?.concat())
}

#[test]
fn no_module_imports_a_later_one_or_its_neighbour() -> io::Result<()> {
    for (level, modules) in LAYERS.iter().enumerate() {
        for module in *modules {
            let path = Path::new("src").join(module.replace("::", "/"));
            let path = if path.is_dir() { path } else { path.with_extension("rs") };
            let barred =
                LAYERS.iter().skip(level).copied().flatten().filter(|other| *other != module);
            for (source, is_top) in sources(&path)? {
                let source =
                    source.replace("super::", if is_top { "crate::instance::" } else { "" });
                // A released path lies in `controller`.
                let source = source.replace("pub use crate::released::", "");
                for other in barred.clone() {
                    assert!(
                        !source.contains(&format!("crate::{other}")),
                        "{module} imports {other}"
                    );
                }
            }
        }
    }
    Ok(())
}

//! Holds the generated files to the types. `./dev generate` runs this with `REGENERATE=1`.

use std::path::Path;
use std::{env, fs};

use anyhow::{Result, ensure};
use dragonfly_api::crd;

fn check(path: &str, wanted: &str) -> Result<()> {
    let file = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path);
    if env::var_os("REGENERATE").is_some() {
        fs::write(&file, wanted)?;
    }
    ensure!(fs::read_to_string(file)? == wanted, "{path} is out of date: run ./dev generate");
    Ok(())
}

#[test]
fn the_charts_crds_match_the_types() -> Result<()> {
    crd::all().iter().try_for_each(|crd| {
        let text =
            format!("# Generated from api/ by ./dev generate.\n{}", serde_saphyr::to_string(crd)?);
        check(&format!("charts/dragonfly-operator/files/{}.yaml", crd.spec.names.plural), &text)
    })
}

#[test]
fn the_field_reference_matches_the_types() -> Result<()> {
    check("docs/fields.md", &crd::field_reference())
}

#[test]
fn each_crd_fits_the_annotation_of_kubectl_apply() -> Result<()> {
    for crd in crd::all() {
        let size = serde_json::to_vec(&crd)?.len();
        ensure!(size < 262_144, "{} has {size} bytes", crd.spec.names.plural);
    }
    Ok(())
}

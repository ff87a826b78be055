//! Tells the tests what they run against, so that those which cannot run are reported as ignored.

fn main() {
    for (variable, name) in [("DRAGONFLY_BIN", "real_server"), ("LAB_IPV6", "ipv6")] {
        println!("cargo::rerun-if-env-changed={variable}");
        println!("cargo::rustc-check-cfg=cfg({name})");
        if std::env::var_os(variable).is_some_and(|value| !value.is_empty()) {
            println!("cargo::rustc-cfg={name}");
        }
    }
}

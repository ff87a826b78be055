//! Tells the tests what they run against, so that those which do not run are reported as ignored.

fn main() {
    let options = [
        ("DRAGONFLY_BIN", "real_server"),
        ("LAB_IPV6", "ipv6"),
        ("BRIEF", "brief"),
        ("LAB_KUBERNETES", "old_kubernetes"),
    ];
    for (variable, name) in options {
        println!("cargo::rerun-if-env-changed={variable}");
        println!("cargo::rustc-check-cfg=cfg({name})");
        if std::env::var_os(variable).is_some_and(|value| !value.is_empty()) {
            println!("cargo::rustc-cfg={name}");
        }
    }
}
